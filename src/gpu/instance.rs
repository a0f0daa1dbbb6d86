//! Opens the loader at run time, and lists what it offers.

use std::sync::OnceLock;

use ash::vk;

use super::Adapter;
use crate::error::{Error, Result};
use crate::os;

pub(super) struct Instance {
    pub entry: ash::Entry,
    pub raw: ash::Instance,
    /// The version asked for: no device may be used above it.
    pub version: u32,
}

/// Everything that the loader knows of, usable or not.
#[derive(Clone)]
pub struct Survey {
    pub loader_version: (u32, u32),
    /// The layers in this process. We ask for none, but overlays and the environment bring them in.
    pub layers: Vec<String>,
    pub adapters: Vec<Adapter>,
}

impl Survey {
    /// The active layers, if there are any, and how to be rid of them.
    pub fn layer_notice(&self) -> Option<String> {
        let names = self.layers.join(", ");
        let cure = "if the program crashes, set VK_LOADER_LAYERS_DISABLE=~implicit~";
        (!names.is_empty()).then(|| format!("active Vulkan layers: {names}; {cure}"))
    }
}

fn no_driver(cause: vk::Result) -> Error {
    Error::NoDevice(format!("the Vulkan loader found no working driver ({cause:?}): {}", os::DRIVER_ADVICE))
}

fn open_loader() -> Result<ash::Entry> {
    let mut causes = Vec::new();
    for name in os::VULKAN_LOADERS {
        // SAFETY: loading the system's Vulkan loader runs its initialisers, as in any Vulkan program.
        match unsafe { ash::Entry::load_from(name) } {
            Ok(entry) => return Ok(entry),
            Err(cause) => causes.push(cause.to_string()),
        }
    }
    Err(Error::NoDevice(format!("there is no Vulkan loader ({}): {}", causes.join("; "), os::LOADER_ADVICE)))
}

fn create() -> Result<Instance> {
    let entry = open_loader()?;
    // SAFETY: these two queries take no handles.
    let (loader, offered) = unsafe {
        (
            entry.try_enumerate_instance_version(),
            entry.enumerate_instance_extension_properties(None).unwrap_or_default(),
        )
    };
    let loader = loader.ok().flatten().unwrap_or(vk::API_VERSION_1_0);
    if loader < vk::API_VERSION_1_2 {
        return Err(Error::NoDevice("the Vulkan loader is older than 1.2: update it".into()));
    }

    // MoltenVK hides its devices unless asked for them.
    let portability = ash::khr::portability_enumeration::NAME;
    let (flags, names) = if offered.iter().any(|extension| extension.extension_name_as_c_str() == Ok(portability)) {
        (vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR, vec![portability.as_ptr()])
    } else {
        Default::default()
    };
    let version = if loader < vk::API_VERSION_1_3 { vk::API_VERSION_1_2 } else { vk::API_VERSION_1_3 };
    let application = vk::ApplicationInfo::default().engine_name(c"geist-vk").api_version(version);
    let info =
        vk::InstanceCreateInfo::default().flags(flags).application_info(&application).enabled_extension_names(&names);
    // SAFETY: everything that `info` points to outlives the call.
    let raw = unsafe { entry.create_instance(&info, None) }.map_err(no_driver)?;
    Ok(Instance { entry, raw, version })
}

pub fn survey() -> Result<Survey> {
    static INSTANCE: OnceLock<Result<Instance>> = OnceLock::new();
    let instance = INSTANCE.get_or_init(create).as_ref().map_err(Error::clone)?;
    // SAFETY: the instance is never destroyed.
    let (physicals, version, layers) = unsafe {
        let physicals = instance.raw.enumerate_physical_devices().map_err(no_driver)?;
        // Of any device, this gives the instance's active layers.
        let layers = physicals.first().and_then(|&first| instance.raw.enumerate_device_layer_properties(first).ok());
        let version = instance.entry.try_enumerate_instance_version().ok().flatten();
        (physicals, version.unwrap_or(instance.version), layers.unwrap_or_default())
    };
    Ok(Survey {
        loader_version: (vk::api_version_major(version), vk::api_version_minor(version)),
        layers: layers
            .iter()
            .filter_map(|layer| Some(layer.layer_name_as_c_str().ok()?.to_str().ok()?.into()))
            .collect(),
        adapters: physicals
            .into_iter()
            .enumerate()
            .map(|(index, raw)| Adapter::inspect(instance, raw, index))
            .collect(),
    })
}
