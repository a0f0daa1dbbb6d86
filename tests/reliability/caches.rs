//! A damaged, read-only or shared kernel cache changes no result.

use std::fs;
use std::io::Write as _;
use std::os::unix::fs::{DirBuilderExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use crate::harness::Placement::Reusing;
use crate::harness::ggml::figure;
use crate::harness::{Child, Graph, Type, assert_like_cpu};
use crate::{model, threads};

fn child() -> Child {
    let child = Child::of(|| {
        let results = assert_like_cpu(Reusing, model::TOLERANCE, model::small(1)).concat();
        println!("\nbits: {:x}", xxhash_rust::xxh3::xxh3_64(&Graph::encode(Type::F32, &results)));
        println!("submissions: {}", figure("vkQueueSubmit"));
    });
    child.strict().layer("")
}

fn line(log: &str, start: &str) -> String {
    log.lines().find_map(|line| line.strip_prefix(start)).unwrap().into()
}

fn run(child: &Child, cache: &Path) -> String {
    child.with("GEIST_VK_CACHE_DIR", cache.display()).run()
}

fn bits(child: &Child, cache: &Path) -> String {
    line(&run(child, cache), "bits: ")
}

fn files(cache: &Path) -> Vec<PathBuf> {
    let files: Vec<_> = fs::read_dir(cache.join("kernels")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() > 1);
    files
}

#[test]
fn damaged_files_change_no_result() {
    let (child, cache) = (child(), tempfile::tempdir().unwrap());
    let wanted = bits(&child, cache.path());
    let files = files(cache.path());
    let whole: Vec<_> = files.iter().map(|file| fs::read(file).unwrap()).collect();
    for round in 0..2 {
        for (index, file) in files.iter().enumerate() {
            let mut bytes = whole[index].clone();
            let middle = bytes.len() / 2;
            match (index + 2 * round) % 5 {
                0 => bytes.truncate(middle),
                1 => bytes.clear(),
                2 => bytes[middle] ^= 1,
                3 => bytes.fill(0xA5),
                _ => bytes.clone_from(&whole[(index + 1) % whole.len()]),
            }
            fs::write(file, bytes).unwrap();
        }
        assert_eq!(bits(&child, cache.path()), wanted);
    }
}

#[test]
fn a_cache_that_is_shared_or_cannot_be_written_changes_no_result() {
    let (child, cache) = (child(), tempfile::tempdir().unwrap());
    let found = std::sync::Mutex::new(Vec::new());
    threads::together(2, |_| {
        let bits = bits(&child, cache.path());
        found.lock().unwrap().push(bits);
    });
    let wanted = bits(&child, cache.path());
    assert_eq!(found.into_inner().unwrap(), [wanted.clone(), wanted.clone()]);
    assert!(files(cache.path()).iter().all(|file| file.file_name().unwrap().len() == 32), "a partial file was left");

    let locked = tempfile::tempdir().unwrap();
    fs::set_permissions(locked.path(), fs::Permissions::from_mode(0o555)).unwrap();
    assert_eq!(bits(&child, locked.path()), wanted);
    // Permissions do not stop root, but nobody can make a folder inside a file.
    assert_eq!(bits(&child, &files(cache.path())[0].join("below")), wanted);
}

#[test]
fn a_known_answer_check_is_made_once() {
    let (child, cache) = (child(), tempfile::tempdir().unwrap());
    let [cold, warm] = [(); 2].map(|()| line(&run(&child, cache.path()), "submissions: ").parse::<usize>().unwrap());
    assert!(warm < cold, "{cold} submissions with an empty cache, and {warm} with a warm one");
}

#[test]
fn entries_with_a_valid_checksum_and_wrong_contents_are_rebuilt() {
    /// The magic text and the key come first, and the checksum last.
    const HEAD: usize = 32;
    const TAIL: usize = 16;
    let (child, cache) = (child(), tempfile::tempdir().unwrap());
    let wanted = bits(&child, cache.path());
    let mut files = files(cache.path());
    files.retain(|file| fs::metadata(file).unwrap().len() > (HEAD + TAIL) as u64);
    let whole: Vec<_> = files.iter().map(|file| fs::read(file).unwrap()).collect();
    let mut forged = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let mut bytes = whole[if index % 3 == 0 { (index + 1) % whole.len() } else { index }].clone();
        bytes.truncate(bytes.len() - TAIL);
        match index % 3 {
            // Another kernel's entry; junk for code; and code whose header alone is right.
            0 => {}
            1 => bytes[HEAD + 8..].fill(0xA5),
            _ => bytes[HEAD + 28..].fill(0),
        }
        let seed = u64::from_str_radix(&file.file_name().unwrap().to_str().unwrap()[..16], 16).unwrap();
        bytes.extend(xxhash_rust::xxh3::xxh3_128_with_seed(&bytes, seed).to_le_bytes());
        fs::write(file, &bytes).unwrap();
        forged.push(bytes);
    }
    assert_eq!(bits(&child, cache.path()), wanted);
    let rebuilt = files.iter().zip(forged).filter(|(file, forged)| fs::read(file).unwrap() != *forged).count();
    assert!(rebuilt >= 3, "{rebuilt} of {} were written again", files.len());
}

#[test]
fn a_cache_past_its_bound_loses_its_oldest_entries() {
    let (child, cache) = (child(), tempfile::tempdir().unwrap());
    let folder = cache.path().join("kernels");
    fs::DirBuilder::new().mode(0o700).create(&folder).unwrap();
    let old: Vec<_> = (0..10).map(|number| folder.join(format!("{number:032x}"))).collect();
    for (age, path) in (0..).zip(&old) {
        let mut file = fs::File::create(path).unwrap();
        file.write_all(b"geist-vk kernel\n").unwrap();
        file.set_len(30 << 20).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(age)).unwrap();
    }
    run(&child, cache.path());
    assert_eq!(old.iter().map(|path| u8::from(path.exists())).collect::<Vec<_>>(), [0, 0, 0, 1, 1, 1, 1, 1, 1, 1]);
}
