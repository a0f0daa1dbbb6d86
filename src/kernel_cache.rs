//! Compiled kernels, as one small file each. A missing, read-only, damaged or foreign cache only costs time.
//!
//! An entry is [`MAGIC`], its key, its contents and a checksum. It is code that the GPU and the driver will run, so it
//! is read only if nobody but this user could have written it.

use std::fs::{self, Metadata};
use std::io::{self, Read as _, Write as _};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::config;
use crate::os::resources;

/// Past this, the entries that were used longest ago are deleted.
pub const MAX_BYTES: u64 = 256 << 20;
const MAX_ENTRY_BYTES: u64 = 32 << 20;
/// An entry's time is that of its last use, to within this.
const USE_PRECISION: Duration = Duration::from_secs(24 * 3600);

const MAGIC: &[u8] = b"geist-vk kernel\n";
const CHECKSUM_BYTES: usize = size_of::<u128>();
/// Starts the name of an entry that is being written, or whose writer was killed.
const PARTIAL: &str = ".geist-vk-partial-";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub files: u64,
    pub bytes: u64,
}

/// Where the entries are. None where the user has no cache folder.
pub fn folder() -> Option<PathBuf> {
    Some(config::get().cache_dir.as_ref()?.join("kernels"))
}

/// What the entries take up. Other files in the folder do not count.
pub fn usage() -> io::Result<Usage> {
    folder().map_or_else(|| Ok(Usage::default()), |folder| Ok(total(&entries(&folder)?)))
}

/// Deletes the entries and nothing else, and says what they took up.
pub fn clear() -> io::Result<Usage> {
    folder().map_or_else(|| Ok(Usage::default()), |folder| remove_all(&folder))
}

pub fn load(key: u128) -> Option<Vec<u8>> {
    read(&folder()?, key).ok().flatten()
}

pub fn store(key: u128, contents: &[u8]) {
    static WARNING: Once = Once::new();
    let Some(folder) = folder() else { return };
    if let Err(cause) = write(&folder, key, contents).and_then(|()| trim(&folder, MAX_BYTES)) {
        let folder = folder.display();
        WARNING.call_once(|| {
            log::warn!("kernels are not kept in {folder}: {cause}. GEIST_VK_CACHE_DIR chooses another folder");
        });
    }
}

fn name(key: u128) -> String {
    format!("{key:032x}")
}

fn checksum(key: u128, body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    xxh3_128_with_seed(body, (key >> 64).try_into().unwrap_or(0)).to_le_bytes()
}

/// What comes before the checksum, if that is right.
fn checked(key: u128, file: &[u8]) -> Option<&[u8]> {
    file.split_last_chunk().filter(|(body, sum)| **sum == checksum(key, body)).map(|(body, _)| body)
}

fn read_start(file: &fs::File, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(len).read_to_end(&mut bytes).map(|_| bytes)
}

fn read(folder: &Path, key: u128) -> io::Result<Option<Vec<u8>>> {
    let file = resources::open_plain(&folder.join(name(key)))?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || !resources::is_private(&metadata) || !resources::is_private(&fs::metadata(folder)?) {
        return Ok(None);
    }
    if metadata.modified()?.elapsed().is_ok_and(|age| age > USE_PRECISION) {
        // A read-only cache still serves.
        let _ = fs::File::options()
            .append(true)
            .open(folder.join(name(key)))
            .and_then(|file| file.set_modified(SystemTime::now()));
    }
    let bytes = read_start(&file, metadata.len().min(MAX_ENTRY_BYTES))?;
    let contents = || checked(key, &bytes)?.strip_prefix(MAGIC)?.strip_prefix(&key.to_le_bytes());
    Ok(contents().map(<[u8]>::to_vec))
}

/// Makes the folder, or closes to others one that a generous umask left open. What that one held is not trusted.
fn claim(folder: &Path) -> io::Result<()> {
    let is_private = || fs::metadata(folder).map(|metadata| resources::is_private(&metadata));
    resources::create_private_folder(folder)?;
    if is_private()? {
        return Ok(());
    }
    resources::make_private(folder)?;
    if !is_private()? {
        return Err(io::Error::other("another user owns it, or can write to it"));
    }
    remove_all(folder).map(drop)
}

/// Writes beside the entry and renames, so that another process sees all of it or none.
fn write(folder: &Path, key: u128, contents: &[u8]) -> io::Result<()> {
    let mut bytes = [MAGIC, &key.to_le_bytes(), contents].concat();
    bytes.extend(checksum(key, &bytes));
    resources::check_file_size(bytes.len())?;
    if bytes.len() as u64 > MAX_ENTRY_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    claim(folder)?;
    let mut partial = tempfile::Builder::new().prefix(PARTIAL).tempfile_in(folder)?;
    partial.write_all(&bytes)?;
    partial.persist(folder.join(name(key)))?;
    Ok(())
}

/// A file with a name such as ours have.
struct Listed {
    path: PathBuf,
    /// None for a partial file.
    key: Option<u128>,
    metadata: Metadata,
}

impl Listed {
    fn of(found: &fs::DirEntry) -> Option<Self> {
        let text = found.file_name().into_string().ok()?;
        let key = u128::from_str_radix(&text, 16).ok().filter(|&key| name(key) == text);
        let metadata = found.metadata().ok().filter(Metadata::is_file)?;
        (key.is_some() || text.starts_with(PARTIAL)).then(|| Self { path: found.path(), key, metadata })
    }

    /// Whether some release wrote it. A name alone proves nothing, as other programs name files by hashes too.
    fn is_ours(&self) -> bool {
        let start = |len| resources::open_plain(&self.path).and_then(|file| read_start(&file, len)).unwrap_or_default();
        self.key.is_none_or(|key| start(MAGIC.len() as u64) == MAGIC || checked(key, &start(MAX_ENTRY_BYTES)).is_some())
    }

    fn remove(&self) -> io::Result<()> {
        // Another process may have been quicker.
        fs::remove_file(&self.path).or_else(|cause| if is_missing(&cause) { Ok(()) } else { Err(cause) })
    }
}

fn is_missing(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::NotFound
}

fn list(folder: &Path) -> io::Result<Vec<Listed>> {
    match fs::read_dir(folder) {
        Ok(found) => Ok(found.flatten().filter_map(|found| Listed::of(&found)).collect()),
        Err(cause) if is_missing(&cause) => Ok(Vec::new()),
        Err(cause) => Err(cause),
    }
}

fn entries(folder: &Path) -> io::Result<Vec<Listed>> {
    Ok(list(folder)?.into_iter().filter(Listed::is_ours).collect())
}

fn total(files: &[Listed]) -> Usage {
    Usage { files: files.len() as u64, bytes: files.iter().map(|file| file.metadata.len()).sum() }
}

fn remove_all(folder: &Path) -> io::Result<Usage> {
    let entries = entries(folder)?;
    entries.iter().try_for_each(Listed::remove).map(|()| total(&entries))
}

/// Once past `limit`, deletes down to seven eighths of it, so that the next entries need not open every file again.
fn trim(folder: &Path, limit: u64) -> io::Result<()> {
    if total(&list(folder)?).bytes <= limit {
        return Ok(());
    }
    let mut entries = entries(folder)?;
    let mut bytes = total(&entries).bytes;
    let wanted = if bytes > limit { limit - limit / 8 } else { limit };
    entries.sort_by_key(|entry| entry.metadata.modified().ok());
    for entry in entries {
        if bytes <= wanted {
            break;
        }
        entry.remove()?;
        bytes -= entry.metadata.len();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache() -> (tempfile::TempDir, PathBuf) {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("kernels");
        write(&folder, 1, b"one").unwrap();
        assert_eq!(found(&folder, 1).unwrap(), b"one");
        (home, folder)
    }

    fn found(folder: &Path, key: u128) -> Option<Vec<u8>> {
        read(folder, key).ok().flatten()
    }

    fn age(path: &Path, days: u32) {
        let file = fs::File::options().append(true).open(path).unwrap();
        file.set_modified(SystemTime::now() - USE_PRECISION * days).unwrap();
    }

    #[test]
    fn an_entry_serves_no_other_key_even_with_a_valid_checksum() {
        let (_home, folder) = cache();
        let file = fs::read(folder.join(name(1))).unwrap();
        let body = checked(1, &file).unwrap();
        for other in [2, 1 | 1 << 100] {
            write(&folder, other, b"").unwrap();
            fs::write(folder.join(name(other)), [body, &checksum(other, body)].concat()).unwrap();
            assert_eq!(found(&folder, other), None);
        }
    }

    #[test]
    fn the_longest_unused_go_first_and_other_files_stay() {
        let (_home, folder) = cache();
        let others = [name(99), "notes.txt".into(), "1".into()].map(|name| folder.join(name));
        for other in &others {
            fs::write(other, [7; 10_000]).unwrap();
            age(other, 1000);
        }
        for key in 1..=10u32 {
            write(&folder, key.into(), &[0; 952]).unwrap();
            age(&folder.join(name(key.into())), 100 - key);
        }
        assert!(found(&folder, 1).is_some());
        trim(&folder, 10_000).unwrap();
        assert_eq!(total(&entries(&folder).unwrap()), Usage { files: 10, bytes: 10_000 });
        trim(&folder, 8000).unwrap();
        assert_eq!((1..=10).filter(|&key| found(&folder, key).is_some()).collect::<Vec<_>>(), [1, 5, 6, 7, 8, 9, 10]);

        // What 0.1.0 wrote, and what a killed writer left.
        fs::write(folder.join(name(50)), [&b"old"[..], &checksum(50, b"old")].concat()).unwrap();
        fs::write(folder.join(format!("{PARTIAL}abc")), b"").unwrap();
        assert_eq!(remove_all(&folder).unwrap().files, 9);
        assert!(others.iter().all(|other| other.exists()) && fs::read_dir(&folder).unwrap().count() == others.len());
    }

    #[cfg(unix)]
    #[test]
    fn what_others_could_have_written_is_not_read() {
        use std::os::unix::fs::{PermissionsExt as _, chown, symlink};
        let allow = |path: &Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();

        let (home, folder) = cache();
        let entry = folder.join(name(1));
        allow(&entry, 0o666);
        assert_eq!(found(&folder, 1), None);
        allow(&entry, 0o600);
        allow(&folder, 0o775);
        assert_eq!(found(&folder, 1), None);
        write(&folder, 2, b"two").unwrap();
        assert_eq!((found(&folder, 1), found(&folder, 2)), (None, Some(b"two".to_vec())));

        fs::rename(folder.join(name(2)), home.path().join("moved")).unwrap();
        symlink(home.path().join("moved"), folder.join(name(2))).unwrap();
        assert_eq!(found(&folder, 2), None);

        // Only root can give a file away. For anyone else, the root folder is another user's.
        for give_folder in [false, true] {
            let (_home, folder) = cache();
            if chown(if give_folder { folder.clone() } else { folder.join(name(1)) }, Some(54_321), None).is_ok() {
                assert_eq!((found(&folder, 1), write(&folder, 2, b"").is_err()), (None, give_folder));
            } else {
                assert!(!resources::is_private(&fs::metadata("/").unwrap()));
            }
        }
    }
}
