//! Most of the agent's code runs only in a change, and the kernel would keep all of it in memory between changes.

use std::fs::{self, File};
use std::ops::Range;

use nix::libc::{MADV_NORMAL, MADV_PAGEOUT, MADV_RANDOM, c_int, c_void, madvise};

const PROGRAM: &str = "/proc/self/exe";

/// Before the first thread starts. glibc would give each a heap of its own, and never give those back.
pub fn keep_one_heap() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code, reason = "no crate wraps this call")]
    // SAFETY: it sets one of the allocator's limits, under the allocator's own lock.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

/// Has the kernel drop the program's pages from memory. Those that are needed again are read back from the disk.
pub fn page_out() {
    // glibc keeps what a change has freed, too.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code, reason = "no crate wraps this call")]
    // SAFETY: it takes the allocator's own locks, and gives back only free memory.
    unsafe {
        nix::libc::malloc_trim(0);
    }
    // Pages that an installer has just written cannot be dropped until they are on the disk.
    drop(File::open(PROGRAM).and_then(|program| program.sync_data()));
    // Otherwise each page that returns brings its neighbours along.
    advise(MADV_RANDOM);
    advise(MADV_PAGEOUT);
}

/// Before work that needs much of the program, which would be slow to read a page at a time.
pub fn expect_work() {
    advise(MADV_NORMAL);
}

fn advise(advice: c_int) {
    let program = fs::read_link(PROGRAM).unwrap_or_default();
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    for range in read_only_ranges(&maps, &program.to_string_lossy()) {
        // An older kernel refuses, and the pages then stay.
        #[allow(unsafe_code, reason = "no crate offers this for the program's own mappings")]
        // SAFETY: the range is mapped for the life of the process, and no advice that is given here changes its content.
        unsafe {
            madvise(range.start as *mut c_void, range.len(), advice);
        }
    }
}

fn read_only_ranges(maps: &str, program: &str) -> Vec<Range<usize>> {
    let range = |line: &str| {
        let (addresses, rest) = line.split_once(' ')?;
        let (start, end) = addresses.split_once('-')?;
        let address = |text| usize::from_str_radix(text, 16).ok();
        let is_wanted = rest.starts_with("r-") && !program.is_empty() && rest.ends_with(program);
        is_wanted.then_some(address(start)?..address(end)?)
    };
    maps.lines().filter_map(range).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_the_program_cannot_write_is_paged_out() {
        let maps = "1000-3000 r-xp 0 08:01 7 /usr/bin/a\n3000-4000 rw-p 0 08:01 7 /usr/bin/a\n\
                    4000-5000 r--p 0 08:01 7 /usr/bin/a\n5000-6000 r-xp 0 08:01 8 /lib/libc.so\n6000-7000 r--p 0 00:00 0\n";
        assert_eq!(super::read_only_ranges(maps, "/usr/bin/a"), [0x1000..0x3000, 0x4000..0x5000]);
        assert!(super::read_only_ranges(maps, "").is_empty());
    }
}
