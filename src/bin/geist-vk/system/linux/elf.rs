//! Names the hook in a library, as its auxiliary: the loader then looks there first for the library's own functions,
//! and passes over a hook that is missing.
//!
//! The dynamic table, its strings and the list of segments have no room to grow, so longer copies go into a new segment
//! at the end of the file. No code or data moves.

use std::fs::File;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{Dyn as _, FileHeader as _, ProgramHeader as _, SectionHeader as _};
use object::{I64, NativeEndian as E, U32, U64, pod};

use super::HOOK_NAME;
use crate::Result;

const ENDIAN: E = E {};

/// The largest page of any system that Linux runs on.
const PAGE: u64 = 1 << 16;
const WORD: u64 = 8;
/// Past this, a library's sizes are taken for damage.
const MOST_BYTES: u64 = 1 << 32;

/// The last string, and so the end of the file.
fn hook_path() -> Vec<u8> {
    format!("$ORIGIN/{HOOK_NAME}\0").into_bytes()
}

pub fn is_hooked(path: &Path) -> bool {
    let mut end = hook_path();
    let mut read_end = || {
        let start = path.metadata().ok().filter(|about| about.is_file())?.len().checked_sub(end.len() as u64)?;
        File::open(path).and_then(|file| file.read_exact_at(&mut end, start)).ok()
    };
    read_end().is_some() && end == hook_path()
}

/// Where one of the new tables lies. Its address is also its offset in the file.
#[derive(Clone, Copy)]
struct Place {
    start: u64,
    size: u64,
}

impl Place {
    fn next(self, size: usize) -> Self {
        Self { start: self.start + self.size, size: size as u64 }
    }

    fn segment(self, kind: elf::ProgramType, alignment: u64) -> ProgramHeader64<E> {
        let [start, size, alignment] = [self.start, self.size, alignment].map(|value| U64::new(ENDIAN, value));
        ProgramHeader64 {
            p_type: U32::new(ENDIAN, kind),
            p_flags: U32::new(ENDIAN, elf::PF_R | elf::PF_W),
            p_offset: start,
            p_vaddr: start,
            p_paddr: start,
            p_filesz: size,
            p_memsz: size,
            p_align: alignment,
        }
    }

    fn move_section(self, section: &mut SectionHeader64<E>) {
        [section.sh_addr, section.sh_offset, section.sh_size] =
            [self.start, self.start, self.size].map(|value| U64::new(ENDIAN, value));
    }
}

fn entry(tag: elf::DynamicTag, value: u64) -> Dyn64<E> {
    Dyn64 { d_tag: I64::new(ENDIAN, tag), d_val: U64::new(ENDIAN, value) }
}

/// The bytes of a library, with the hook named in it.
pub fn hooked(mut file: Vec<u8>) -> Result<Vec<u8>> {
    let mut header = *FileHeader64::<E>::parse(&*file)?;
    let mut segments = header.program_headers(ENDIAN, &*file)?.to_vec();
    let mut sections = header.section_headers(ENDIAN, &*file)?.to_vec();
    let dynamic = sections.iter().position(|section| section.sh_type(ENDIAN) == elf::SHT_DYNAMIC);
    let dynamic = dynamic.ok_or("it has no dynamic table")?;
    let names = sections[dynamic].sh_link(ENDIAN) as usize;
    let old_strings = sections.get(names).ok_or("it has no dynamic strings")?.data(ENDIAN, &*file)?;
    let strings = [old_strings, &hook_path()].concat();
    let table = sections[dynamic].data_as_array::<Dyn64<E>, _>(ENDIAN, &*file)?.iter().copied();
    let mut table: Vec<_> = table.take_while(|entry| entry.tag(ENDIAN) != elf::DT_NULL).collect();
    table.extend([entry(elf::DT_AUXILIARY, old_strings.len() as u64), entry(elf::DT_NULL, 0)]);

    let ends = segments.iter().map(|segment| segment.p_vaddr(ENDIAN).saturating_add(segment.p_memsz(ENDIAN)));
    let end = ends.fold(file.len() as u64, u64::max);
    let start = (end < MOST_BYTES).then(|| end.next_multiple_of(PAGE)).ok_or("it is too large")?;
    let for_segments = Place { start, size: 0 }.next((segments.len() + 1) * size_of::<ProgramHeader64<E>>());
    let for_table = for_segments.next(size_of_val(&*table));
    let for_strings = for_table.next(strings.len());

    for old in &mut table {
        match old.tag(ENDIAN) {
            elf::DT_STRTAB => *old = entry(elf::DT_STRTAB, for_strings.start),
            elf::DT_STRSZ => *old = entry(elf::DT_STRSZ, for_strings.size),
            _ => {}
        }
    }
    for old in &mut segments {
        match old.p_type(ENDIAN) {
            elf::PT_PHDR => *old = for_segments.segment(elf::PT_PHDR, WORD),
            elf::PT_DYNAMIC => *old = for_table.segment(elf::PT_DYNAMIC, WORD),
            _ => {}
        }
    }
    segments.push(Place { start, size: for_strings.next(0).start - start }.segment(elf::PT_LOAD, PAGE));
    for_table.move_section(&mut sections[dynamic]);
    for_strings.move_section(&mut sections[names]);
    header.e_phoff.set(ENDIAN, start);
    header.e_phnum.set(ENDIAN, segments.len().try_into()?);

    for (at, bytes) in [(0, pod::bytes_of(&header)), (header.e_shoff(ENDIAN), pod::bytes_of_slice(&sections))] {
        file[usize::try_from(at)?..][..bytes.len()].copy_from_slice(bytes);
    }
    file.resize(usize::try_from(start)?, 0);
    file.extend([pod::bytes_of_slice(&segments), pod::bytes_of_slice(&table), &strings].concat());
    Ok(file)
}
