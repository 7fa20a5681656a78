//! Keeps the compilers and kernels that a worker starts from the farm's secrets, and from writing outside its cache.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

use landlock::{ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};

use super::credentials::SecretPaths;
use super::{Endpoint, FarmError, Notice, WorkerCache};

/// These two are from `linux/capability.h`.
const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
const CAP_DAC_OVERRIDE: u32 = 1;

impl WorkerCache {
    /// From now on, this thread and all that it starts can write only to this cache and to devices. What it starts can
    /// read neither the files that hold the farm's secrets nor this process's memory, environment and descriptors.
    ///
    /// The rules for files take Linux 5.19. Without them, it fails if any such file is on this machine.
    pub fn confine(&self, endpoint: &Endpoint, notice: &Notice) -> Result<(), FarmError> {
        seal_process().map_err(FarmError::Confinement)?;
        if let Err(cause) = restrict_files(self.folder(), &endpoint.secret_paths) {
            let folder = self.folder().display();
            notice(&format!("warning: this system cannot keep kernels from writing outside {folder}: {cause}"));
        }
        match endpoint.secret_paths.paths().find(|path| path.is_file() && File::open(path).is_ok()) {
            Some(path) => Err(FarmError::ExposedSecret(path.to_owned())),
            None => Ok(()),
        }
    }
}

fn checked(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Linux shows a process that is not dumpable only to one with a capability, which no child can then have or gain.
fn seal_process() -> io::Result<()> {
    let [off, on]: [libc::c_ulong; 2] = [0, 1];
    // SAFETY: both calls take plain values.
    unsafe {
        checked(libc::prctl(libc::PR_SET_DUMPABLE, off, off, off, off))?;
        checked(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, off, off, off))?;
    }
    drop_capabilities()?;
    // The shell may have passed the credentials on a descriptor, which every child would inherit.
    let descriptors = fs::read_dir("/proc/self/fd")?.flatten();
    let descriptors = descriptors.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok());
    for descriptor in descriptors.filter(|descriptor| *descriptor > libc::STDERR_FILENO) {
        // SAFETY: it only sets a flag, and fails harmlessly on a descriptor that has been closed since.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

/// Root keeps only its access to other users' files, since a compiler or the cache may be among them.
fn drop_capabilities() -> io::Result<()> {
    // The header is the version, and 0 for this thread.
    let mut header = [CAPABILITY_VERSION_3, 0];
    // These are the effective, permitted and inheritable sets of the low 32 capabilities, and then of the high ones.
    let mut sets = [[0u32; 3]; 2];
    // SAFETY: both arrays have the layout that this version takes.
    checked(unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) })?;
    let kept = [sets[0].map(|set| set & (1 << CAP_DAC_OVERRIDE)), [0; 3]];
    // SAFETY: as above.
    checked(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), kept.as_ptr()) })
}

fn restrict_files(cache: &Path, secrets: &SecretPaths) -> Result<(), landlock::RulesetError> {
    let write = AccessFs::from_write(ABI::V3);
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_write(ABI::V2) | AccessFs::ReadFile)?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(write)?
        .create()?
        .add_rules(path_beneath_rules([cache, Path::new("/dev"), Path::new("/proc")], write))?
        .add_rules(path_beneath_rules([cache], AccessFs::ReadFile))?
        .add_rules(path_beneath_rules(all_but(secrets), AccessFs::ReadFile))?
        .restrict_self()
        .map(drop)
}

/// Landlock can only allow. So this lists all that lies beside the way from the root to each secret.
fn all_but(secrets: &SecretPaths) -> Vec<PathBuf> {
    let ancestors = BTreeSet::from_iter(secrets.paths().flat_map(|path| path.ancestors().skip(1)));
    if ancestors.is_empty() {
        return vec!["/".into()];
    }
    let entries = ancestors.iter().flat_map(fs::read_dir).flatten().flatten();
    // A rule for a symbolic link would apply to its target, which has a rule already unless it holds a secret.
    let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    entries.map(|entry| entry.path()).filter(|path| !ancestors.contains(&**path) && !secrets.covers(path)).collect()
}
