//! Lists the devices that geist-vk will use.

use std::io::Write;

use geist_vk::backend::{self, Device};
use geist_vk::caps::DeviceKind;
use serde::Serialize;

use crate::Result;

#[derive(Serialize)]
struct Listing<'a> {
    name: String,
    description: &'a str,
    kind: &'static str,
    driver: &'a str,
    vulkan: String,
    vulkan_index: usize,
    pci_address: Option<&'a str>,
    free_bytes: u64,
    total_bytes: u64,
    features: Vec<&'static str>,
    /// What `tune` has stored.
    tuning: String,
}

impl<'a> Listing<'a> {
    fn of(device: &'a Device) -> Self {
        let (who, (free_bytes, total_bytes)) = (device.identity(), device.memory());
        Self {
            name: format!("Vulkan{}", device.index()),
            description: &who.name,
            kind: match who.kind {
                DeviceKind::Discrete => "discrete GPU",
                DeviceKind::Integrated => "integrated GPU",
                DeviceKind::Cpu => "software driver",
                DeviceKind::Other => "other",
            },
            driver: &who.driver,
            vulkan: format!("{}.{}", who.api_version.0, who.api_version.1),
            vulkan_index: who.vulkan_index,
            pci_address: who.pci_address.as_deref(),
            free_bytes,
            total_bytes,
            features: device.caps().features.iter().map(|feature| feature.name()).collect(),
            tuning: device.caps().tuning.to_string(),
        }
    }

    fn print(&self, out: &mut dyn Write) -> Result<()> {
        writeln!(out, "{}: {} ({})", self.name, self.description, self.kind)?;
        writeln!(out, "  driver:   {}, Vulkan {}", self.driver, self.vulkan)?;
        writeln!(out, "  index:    {}, for GGML_VK_VISIBLE_DEVICES", self.vulkan_index)?;
        if let Some(address) = self.pci_address {
            writeln!(out, "  PCI:      {address}")?;
        }
        writeln!(out, "  memory:   {} MiB free of {} MiB", self.free_bytes >> 20, self.total_bytes >> 20)?;
        if !self.tuning.is_empty() {
            writeln!(out, "  tuning:   {}", self.tuning)?;
        }
        Ok(writeln!(out, "  features: {}", self.features.join(", "))?)
    }
}

pub fn run(json: bool, out: &mut dyn Write) -> Result<()> {
    let devices = backend::devices();
    let listings: Vec<_> = devices.iter().copied().flatten().map(|device| Listing::of(device)).collect();
    if json {
        writeln!(out, "{}", serde_json::to_string_pretty(&listings)?)?;
    } else {
        listings.iter().try_for_each(|listing| listing.print(out))?;
    }
    Ok(devices.map(drop)?)
}
