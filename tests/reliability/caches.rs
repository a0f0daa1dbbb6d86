//! A damaged, read-only or shared kernel cache changes no result.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use crate::harness::Placement::Reusing;
use crate::harness::ggml::figure;
use crate::harness::{Child, Graph, Scratch, Type, assert_like_cpu};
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
    let (child, cache) = (child(), Scratch::new());
    let wanted = bits(&child, &cache.0);
    let files = files(&cache.0);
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
        assert_eq!(bits(&child, &cache.0), wanted);
    }
}

#[test]
fn a_cache_that_is_shared_or_cannot_be_written_changes_no_result() {
    let (child, cache) = (child(), Scratch::new());
    let found = std::sync::Mutex::new(Vec::new());
    threads::together(2, |_| {
        let bits = bits(&child, &cache.0);
        found.lock().unwrap().push(bits);
    });
    let wanted = bits(&child, &cache.0);
    assert_eq!(found.into_inner().unwrap(), [wanted.clone(), wanted.clone()]);
    assert!(files(&cache.0).iter().all(|file| file.extension().is_none()), "a partial file was left");

    let locked = Scratch::new();
    fs::set_permissions(&locked.0, fs::Permissions::from_mode(0o555)).unwrap();
    assert_eq!(bits(&child, &locked.0), wanted);
    // Permissions do not stop root, but nobody can make a folder inside a file.
    assert_eq!(bits(&child, &files(&cache.0)[0].join("below")), wanted);
}

#[test]
fn a_known_answer_check_is_made_once() {
    let (child, cache) = (child(), Scratch::new());
    let [cold, warm] = [(); 2].map(|()| line(&run(&child, &cache.0), "submissions: ").parse::<usize>().unwrap());
    assert!(warm < cold, "{cold} submissions with an empty cache, and {warm} with a warm one");
}
