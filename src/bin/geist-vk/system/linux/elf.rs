//! Names the hook in a library, as its auxiliary: the loader then looks there first for the library's own functions,
//! and passes over a hook that is missing.
//!
//! The dynamic table and its strings have no room to grow, so longer copies go into a new segment at the end of the
//! file. Linkers read the sections, which stay as they are.

use std::fs::File;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64};
use object::read::elf::{Dyn as _, FileHeader as _, ProgramHeader as _};
use object::{I64, NativeEndian as E, U32, U64, pod};

use super::HOOK_NAME;
use crate::Result;

const ENDIAN: E = E {};

/// The largest page of any system that Linux runs on.
const PAGE: u64 = 1 << 16;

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

/// The bytes of a library, with the hook named in it.
pub fn hooked(mut file: Vec<u8>) -> Result<Vec<u8>> {
    let header = *FileHeader64::<E>::parse(&*file)?;
    let mut segments = header.program_headers(ENDIAN, &*file)?.to_vec();
    let find = |kind| segments.iter().rposition(|segment| segment.p_type(ENDIAN) == kind);
    let dynamic = find(elf::PT_DYNAMIC).ok_or("it has no dynamic table")?;
    // Notes are for tools. The loader has its own segment for the one kind that it needs.
    let spare = find(elf::PT_NOTE).ok_or("it has no room for the hook: link it with -Wl,--build-id")?;

    let table = segments[dynamic].dynamic(ENDIAN, &*file)?.unwrap_or_default();
    let mut table: Vec<_> = table.iter().copied().take_while(|entry| entry.tag(ENDIAN) != elf::DT_NULL).collect();
    let value = |tag| table.iter().find(|entry| entry.tag(ENDIAN) == tag).map(|entry| entry.val(ENDIAN));
    let (address, size) = value(elf::DT_STRTAB).zip(value(elf::DT_STRSZ)).ok_or("it has no dynamic strings")?;
    let loads = || segments.iter().filter(|segment| segment.p_type(ENDIAN) == elf::PT_LOAD);
    let strings = loads().find_map(|segment| segment.data_range(ENDIAN, &*file, address, size).ok()?);
    let strings = [strings.ok_or("its dynamic strings are missing")?, &hook_path()].concat();

    let entry = |tag, value| Dyn64::<E> { d_tag: I64::new(ENDIAN, tag), d_val: U64::new(ENDIAN, value) };
    table.extend([entry(elf::DT_AUXILIARY, size), entry(elf::DT_NULL, 0)]);
    let end = loads().map(|segment| segment.p_vaddr(ENDIAN).saturating_add(segment.p_memsz(ENDIAN))).max();
    let address = end.filter(|&end| end < 1 << 48).ok_or("its segments are damaged")?.next_multiple_of(PAGE);
    let (offset, table_size) = ((file.len() as u64).next_multiple_of(PAGE), size_of_val(&*table) as u64);
    for old in &mut table {
        match old.tag(ENDIAN) {
            elf::DT_STRTAB => *old = entry(elf::DT_STRTAB, address + table_size),
            elf::DT_STRSZ => *old = entry(elf::DT_STRSZ, strings.len() as u64),
            _ => {}
        }
    }

    let segment = |kind, size, alignment| ProgramHeader64::<E> {
        p_type: U32::new(ENDIAN, kind),
        p_flags: U32::new(ENDIAN, elf::PF_R | elf::PF_W),
        p_offset: U64::new(ENDIAN, offset),
        p_vaddr: U64::new(ENDIAN, address),
        p_paddr: U64::new(ENDIAN, address),
        p_filesz: U64::new(ENDIAN, size),
        p_memsz: U64::new(ENDIAN, size),
        p_align: U64::new(ENDIAN, alignment),
    };
    segments[dynamic] = segment(elf::PT_DYNAMIC, table_size, align_of::<u64>() as u64);
    // Loaded segments must be listed in the order of their addresses.
    segments.remove(spare);
    segments.push(segment(elf::PT_LOAD, table_size + strings.len() as u64, PAGE));

    let headers = pod::bytes_of_slice(&segments);
    file[usize::try_from(header.e_phoff(ENDIAN))?..][..headers.len()].copy_from_slice(headers);
    file.resize(usize::try_from(offset)?, 0);
    file.extend([pod::bytes_of_slice(&table), &strings].concat());
    Ok(file)
}
