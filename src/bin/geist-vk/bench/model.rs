//! Finds a model: a file, or one of Ollama's by its name.

use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;

use crate::paths::{about, file_name};
use crate::{Result, system};

/// Where Ollama's service keeps its models on Linux.
const SERVICE_STORES: [&str; 2] = ["/usr/share/ollama/.ollama/models", "/var/lib/ollama"];

pub struct Model {
    pub name: String,
    pub file: PathBuf,
}

/// `[[registry/]owner/]name[:tag]`, as a path under `manifests`.
fn manifest_path(name: &str) -> String {
    let (path, tag) = name.rsplit_once(':').unwrap_or((name, "latest"));
    let implied = ["registry.ollama.ai/library/", "registry.ollama.ai/"].get(path.matches('/').count());
    format!("{}{path}/{tag}", implied.unwrap_or(&""))
}

fn in_store(store: &Path, name: &str) -> Option<PathBuf> {
    let manifest: Value =
        serde_json::from_slice(&fs::read(store.join("manifests").join(manifest_path(name))).ok()?).ok()?;
    let mut layers = manifest["layers"].as_array()?.iter();
    let weights = layers.find(|layer| layer["mediaType"] == "application/vnd.ollama.image.model")?;
    Some(store.join("blobs").join(weights["digest"].as_str()?.replace(':', "-")))
}

pub fn find(given: &Path) -> Result<Model> {
    let given = &system::meant(given);
    let model = if given.exists() {
        Model { name: file_name(given), file: given.to_owned() }
    } else {
        let name = given.to_string_lossy().into_owned();
        let own =
            [env::var_os("OLLAMA_MODELS").map(PathBuf::from), env::home_dir().map(|home| home.join(".ollama/models"))];
        let mut stores = own.into_iter().flatten().chain(SERVICE_STORES.map(PathBuf::from));
        let missing =
            || format!("{name} is no file, and none of Ollama's models that this user can read: see `ollama list`");
        Model { file: stores.find_map(|store| in_store(&store, &name)).ok_or_else(missing)?, name }
    };
    let mut magic = Vec::new();
    if model.file.is_file() {
        fs::File::open(&model.file)
            .and_then(|file| file.take(4).read_to_end(&mut magic))
            .map_err(about(&model.file))?;
    }
    if magic != b"GGUF" {
        return Err(format!("{} is not a GGUF file", model.file.display()).into());
    }
    Ok(model)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_have_ollamas_defaults() {
        assert_eq!(manifest_path("llama3.2"), "registry.ollama.ai/library/llama3.2/latest");
        assert_eq!(manifest_path("me/mine:8b"), "registry.ollama.ai/me/mine/8b");
        assert_eq!(manifest_path("hf.co/me/mine:Q8_0"), "hf.co/me/mine/Q8_0");
    }
}
