//! What a program or library says about itself. Nothing in it is loaded or run.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use object::{Architecture, BinaryFormat, Object as _, ObjectSection as _, ObjectSymbol as _};
use object::{ObjectSymbolTable as _, ReadCache, RelocationTarget, SectionKind};

use crate::paths::file_name;

type Parsed<'a> = object::File<'a, &'a ReadCache<File>>;

/// Only symbols that start with one of these are kept.
const PREFIXES: [&str; 4] = ["ggml_", "llama_", "whisper_", "geist_vk_"];

#[derive(Clone)]
pub struct Binary {
    pub path: PathBuf,
    pub platform: (BinaryFormat, Architecture),
    /// The names of the libraries that it links to.
    pub needed: Vec<String>,
    exports: BTreeSet<String>,
    imports: BTreeSet<String>,
}

fn parse<T>(path: &Path, read: impl FnOnce(&Parsed) -> Option<T>) -> Option<T> {
    // Opening a pipe would wait for ever.
    let cache = ReadCache::new(path.is_file().then(|| File::open(path).ok())??);
    read(&Parsed::parse(&cache).ok()?)
}

fn kept(name: &[u8]) -> Option<String> {
    PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes())).then(|| String::from_utf8_lossy(name).into())
}

pub fn is_library_name(path: &Path) -> bool {
    let name = file_name(path).to_lowercase();
    name.contains(".so.") || [".so", ".dll", ".dylib", ".node", ".pyd"].iter().any(|end| name.ends_with(end))
}

/// Whether this is a copy of geist-vk, under whatever name.
pub fn is_ours(path: &Path) -> bool {
    Binary::read(path).is_some_and(|binary| binary.exports("geist_vk_version"))
}

impl Binary {
    /// None unless `path` is a readable, well-formed program or library.
    pub fn read(path: &Path) -> Option<Self> {
        parse(path, |file| {
            let libraries = file.import_libraries().ok()?.flatten();
            Some(Self {
                path: path.to_owned(),
                platform: (file.format(), file.architecture()),
                needed: libraries.map(|library| String::from_utf8_lossy(library.name()).into()).collect(),
                exports: file.exports().ok()?.flatten().filter_map(|export| kept(export.name().name()?)).collect(),
                imports: file.imports().ok()?.flatten().filter_map(|import| kept(import.name().name()?)).collect(),
            })
        })
    }

    pub fn is_program(&self) -> bool {
        !is_library_name(&self.path)
    }

    pub fn touches_ggml(&self) -> bool {
        !(self.exports.is_empty() && self.imports.is_empty())
    }

    pub fn exports(&self, name: &str) -> bool {
        self.exports.contains(name)
    }

    pub fn imports(&self, name: &str) -> bool {
        self.imports.contains(name)
    }

    /// Whether it reaches one of these functions through the dynamic loader, be it its own or another's.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only the hook asks"))]
    pub fn looks_up(&self, names: &[&str]) -> bool {
        let relocated = |file: &Parsed| {
            let symbols = file.dynamic_symbol_table()?;
            Some(file.dynamic_relocations()?.any(|(_, relocation)| {
                let RelocationTarget::Symbol(index) = relocation.target() else { return false };
                symbols.symbol_by_index(index).and_then(|symbol| symbol.name()).is_ok_and(|name| names.contains(&name))
            }))
        };
        parse(&self.path, relocated).unwrap_or(false)
    }

    /// The first string constant that `accept` makes something of.
    pub fn find_constant<T>(&self, accept: impl Fn(&str) -> Option<T>) -> Option<T> {
        parse(&self.path, |file| {
            let is_constant = |kind| matches!(kind, SectionKind::ReadOnlyData | SectionKind::ReadOnlyString);
            let sections = file.sections().filter(|section| is_constant(section.kind()));
            let mut texts = sections.filter_map(|section| section.data().ok()).flat_map(|data| data.split(|&b| b == 0));
            texts.find_map(|text| accept(str::from_utf8(text).ok()?))
        })
    }
}
