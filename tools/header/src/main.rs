//! Prints `include/geist_vk.h`: what cbindgen makes of `src/ffi/api`, and the numbers that macros hide from it.

#[allow(dead_code)]
#[path = "../../../src/op.rs"]
mod op;
#[allow(dead_code)]
#[path = "../../../src/quant.rs"]
mod quant;

use std::error::Error;
use std::fmt::Write as _;
use std::path::Path;

/// What `cbindgen.toml` puts in front of every function.
const IMPORT_MARK: &str = "
#ifdef _WIN32
#define GEIST_VK_API __declspec(dllimport)
#else
#define GEIST_VK_API
#endif
";

fn version(manifest: &str) -> Option<u32> {
    let text = manifest.lines().find_map(|line| line.strip_prefix("version = "))?.trim_matches('"');
    text.split(['.', '-']).take(3).try_fold(0, |number, part| Some(number * 1000 + part.parse::<u32>().ok()?))
}

fn numbers(root: &Path) -> Result<String, Box<dyn Error>> {
    let version = version(&std::fs::read_to_string(root.join("Cargo.toml"))?).ok_or("Cargo.toml has no version")?;
    let mut text = String::from("\n// The version of this header: major * 1000000 + minor * 1000 + patch.\n");
    writeln!(text, "#define GEIST_VK_VERSION {version}\n\n// The values of geist_vk_type.")?;
    for &ty in quant::Type::ALL {
        writeln!(text, "#define GEIST_VK_TYPE_{} {}", ty.name().to_uppercase(), ty as u32)?;
    }
    text.push_str("\n// The values of geist_vk_op.");
    for &op in op::Op::ALL {
        write!(text, "\n#define GEIST_VK_OP_{op} {}", op as u32)?;
    }
    Ok(text)
}

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut config = cbindgen::Config::from_file(root.join("cbindgen.toml"))?;
    config.after_includes = Some(format!("{IMPORT_MARK}{}", numbers(&root)?));
    let mut builder = cbindgen::Builder::new().with_config(config);
    for file in ["library", "context", "buffer", "tensor", "fence", "graph", "ops"] {
        builder = builder.with_src(root.join(format!("src/ffi/api/{file}.rs")));
    }
    let mut header = Vec::new();
    builder.generate()?.write(&mut header);

    // Rust shares these by reference and locks inside, but calls do change them: `const` would mislead.
    let unlock =
        |text: String, handle| text.replace(&format!("const geist_vk_{handle} *"), &format!("geist_vk_{handle} *"));
    print!("{}", ["context", "buffer", "graph"].into_iter().fold(String::from_utf8(header)?, unlock));
    Ok(())
}
