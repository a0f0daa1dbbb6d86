//! Which of the loader's devices are offered.

use crate::caps::{DeviceKind, Identity};
use crate::error::{Error, Result};
use crate::quirks::driver::*;

/// Lower is better, among the drivers of one GPU: Mesa on AMD, the vendor's on NVIDIA and Qualcomm, Dozen last.
fn driver_rank(identity: &Identity) -> u8 {
    match identity.driver_id {
        MESA_DOZEN => 2,
        AMD_PROPRIETARY | AMD_OPEN_SOURCE | MESA_NVK | MESA_TURNIP => 1,
        _ => 0,
    }
}

fn same_gpu(a: &Identity, b: &Identity) -> bool {
    // Under one driver, and above all MoltenVK, distinct GPUs may share a UUID or an address.
    let same_address = a.pci_address.is_some() && a.pci_address == b.pci_address;
    a.driver_id != b.driver_id && ![a.driver_id, b.driver_id].contains(&MOLTENVK) && (a.uuid == b.uuid || same_address)
}

/// The indexes to offer, out of each device's identity and reason for rejection. `wanted` is the user's own list.
pub fn choose(found: &[(&Identity, Option<&str>)], wanted: Option<&[usize]>) -> Result<Vec<usize>> {
    let refuse = |text: String| Err(Error::NoDevice(text));
    if let Some(wanted) = wanted {
        for &index in wanted {
            match found.get(index) {
                None => {
                    return refuse(format!(
                        "GGML_VK_VISIBLE_DEVICES names device {index}, but Vulkan lists {}",
                        found.len()
                    ));
                }
                Some((identity, Some(reason))) => return refuse(format!("{} cannot be used: {reason}", identity.name)),
                Some(_) => {}
            }
        }
        return if wanted.is_empty() { refuse("GGML_VK_VISIBLE_DEVICES is empty".into()) } else { Ok(wanted.to_vec()) };
    }

    let usable = || {
        found.iter().filter(|(identity, reason)| reason.is_none() && identity.kind != DeviceKind::Cpu).map(|row| row.0)
    };
    let order = |identity: &Identity| (driver_rank(identity), identity.vulkan_index);
    let best = usable().filter(|mine| !usable().any(|other| same_gpu(mine, other) && order(other) < order(mine)));
    let chosen: Vec<usize> = best.map(|identity| identity.vulkan_index).collect();
    if !chosen.is_empty() {
        return Ok(chosen);
    }
    match found.iter().min_by_key(|(identity, _)| identity.kind == DeviceKind::Cpu) {
        Some((identity, Some(reason))) => refuse(format!("{} cannot be used: {reason}", identity.name)),
        Some((identity, None)) => refuse(format!(
            "Vulkan offers no GPU, only {}: install your GPU's Vulkan driver, or set GGML_VK_VISIBLE_DEVICES={} to use it",
            identity.name, identity.vulkan_index
        )),
        None => refuse("Vulkan offers no device: install your GPU's Vulkan driver".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(vulkan_index: usize, driver_id: i32, uuid: u8, kind: DeviceKind) -> Identity {
        let name = format!("device {vulkan_index}");
        Identity { vulkan_index, name, kind, driver_id, api_version: (1, 3), uuid: [uuid; 16], ..Identity::default() }
    }

    fn chosen(all: &[Identity], wanted: Option<&[usize]>) -> Result<Vec<usize>> {
        choose(&all.iter().map(|identity| (identity, None)).collect::<Vec<_>>(), wanted)
    }

    #[test]
    fn one_gpu_under_two_drivers_is_listed_once() {
        let rows = [(AMD_OPEN_SOURCE, 1), (MESA_RADV, 1), (MESA_RADV, 2)];
        let all: Vec<_> = rows.iter().enumerate().map(|(i, row)| gpu(i, row.0, row.1, DeviceKind::Discrete)).collect();
        assert_eq!(chosen(&all, None), Ok(vec![1, 2]));
    }

    #[test]
    fn a_software_device_must_be_asked_for() {
        let all = [gpu(0, 13, 1, DeviceKind::Cpu)];
        assert!(chosen(&all, None).unwrap_err().to_string().contains("GGML_VK_VISIBLE_DEVICES=0"));
        assert_eq!(chosen(&all, Some(&[0, 0])), Ok(vec![0, 0]));
        assert!(chosen(&all, Some(&[1])).unwrap_err().to_string().contains("device 1"));
    }
}
