//! What an ELF file says about itself. Nothing in it is loaded or run.

use std::fs::File;
use std::path::{Path, PathBuf};

use elf::endian::AnyEndian;
use elf::{ElfStream, abi};

type Stream = ElfStream<AnyEndian, File>;

pub struct Binary {
    pub path: PathBuf,
    /// The processor that it is built for.
    pub machine: u16,
    /// The libraries that it links to.
    pub needed: Vec<String>,
    pub is_program: bool,
}

fn open(path: &Path) -> Option<Stream> {
    // Opening a pipe would wait for ever.
    path.is_file().then(|| ElfStream::open_stream(File::open(path).ok()?).ok())?
}

fn needed(elf: &mut Stream) -> Option<Vec<String>> {
    let section = elf.section_headers().iter().find(|section| section.sh_type == abi::SHT_DYNAMIC)?;
    let names = *elf.section_headers().get(section.sh_link as usize)?;
    let entries = elf.dynamic().ok()??.iter().filter(|entry| entry.d_tag == abi::DT_NEEDED);
    let offsets: Vec<_> = entries.filter_map(|entry| usize::try_from(entry.d_val()).ok()).collect();
    let names = elf.section_data_as_strtab(&names).ok()?;
    Some(offsets.into_iter().filter_map(|offset| names.get(offset).ok()).map(str::to_owned).collect())
}

impl Binary {
    /// None unless `path` is a readable, well-formed ELF file.
    pub fn read(path: &Path) -> Option<Self> {
        let mut elf = open(path)?;
        let is_program = elf.segments().iter().any(|segment| segment.p_type == abi::PT_INTERP);
        let needed = needed(&mut elf).unwrap_or_default();
        Some(Self { path: path.to_owned(), machine: elf.ehdr.e_machine, needed, is_program })
    }

    pub fn exports(&self, wanted: &str) -> bool {
        let search = || {
            let mut elf = open(&self.path)?;
            let (symbols, names) = elf.dynamic_symbol_table().ok()??;
            let mut defined = symbols.iter().filter(|symbol| !symbol.is_undefined());
            Some(defined.any(|symbol| names.get(symbol.st_name as usize).is_ok_and(|name| name == wanted)))
        };
        search().unwrap_or(false)
    }

    /// Whether this is a copy of geist-vk, under whatever name.
    pub fn is_ours(&self) -> bool {
        self.exports("geist_vk_version")
    }

    /// The first string constant that `parse` accepts.
    pub fn find_constant<T>(&self, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut elf = open(&self.path)?;
        let section = *elf.section_header_by_name(".rodata").ok()??;
        let (bytes, _) = elf.section_data(&section).ok()?;
        bytes.split(|&byte| byte == 0).find_map(|text| parse(str::from_utf8(text).ok()?))
    }
}
