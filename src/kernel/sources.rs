//! The shader sources: built into the library, or read from `GEIST_VK_SHADER_DIR`.

use std::borrow::Cow;

use xxhash_rust::xxh3::Xxh3;

use crate::config;
use crate::quant::Type;

/// Path under `shaders/`, and text.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/shaders.rs"));

pub fn read(name: &str) -> Option<Cow<'static, str>> {
    let edited = config::get().shader_dir.as_ref().and_then(|folder| std::fs::read_to_string(folder.join(name)).ok());
    edited.map(Cow::Owned).or_else(|| BUILT_IN.iter().find(|file| file.0 == name).map(|file| file.1.into()))
}

/// A hash of `top` and of every file that it may include, directly or not.
pub fn fingerprint(top: &str) -> u128 {
    fn visit(text: &str, seen: &mut Vec<String>, hash: &mut Xxh3) {
        hash.update(text.as_bytes());
        for line in text.lines().filter(|line| line.trim_start().starts_with("#include")) {
            let name = line.split('"').nth(1).unwrap_or_default();
            if !seen.iter().any(|known| known == name) {
                seen.push(name.to_owned());
                visit(&read(name).unwrap_or_default(), seen, hash);
            }
        }
    }
    let mut hash = Xxh3::new();
    visit(top, &mut Vec::new(), &mut hash);
    hash.digest128()
}

pub(super) fn decoder_file(ty: Type) -> String {
    if ty.is_float() || ty == Type::F8_E4M3 {
        "quant/float.glsl".to_owned()
    } else {
        format!("quant/{}.glsl", ty.name().to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::BUILT_IN;

    fn lines() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().flat_map(|file| file.1.lines())
    }

    /// Vulkan wants these addresses aligned to 16 bytes. The validation layer does not check that, and a software
    /// driver does not need it.
    #[test]
    fn matrices_pass_through_shared_arrays_of_whole_vectors() {
        const MOVES: [&str; 4] = ["LOAD_A(", "LOAD_B(", "LOAD_SUMS(", "STORE_SUMS("];
        assert!(!lines().any(|line| line.contains("coopMatLoad(") || line.contains("coopMatStore(")));
        let calls = lines().filter_map(|line| MOVES.iter().find_map(|name| line.split_once(name)));
        let mut checked = 0;
        for array in calls.map(|call| call.1.split(", ").nth(1).unwrap()) {
            for line in lines().filter(|line| line.starts_with("shared ") && line.contains(&format!(" {array}["))) {
                assert!(line.starts_with("shared vec4 ") || line.starts_with("shared uvec4 "), "{line}");
                checked += 1;
            }
        }
        assert!(checked > 0);
    }
}
