//! Guard bytes cannot notice a read. Here ranges and tables lie against pages that fault when touched.

use kernels::{Address, Combine, DataType, Operator, Table};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect};

use crate::case::{Runner, table};

/// The start and the end of a page of zeros between two inaccessible ones. It is never unmapped.
fn lone_page() -> (Address, Address) {
    let size = rustix::param::page_size();
    // SAFETY: a new mapping, and a page inside it.
    let start = unsafe {
        let page = mmap_anonymous(std::ptr::null_mut(), 3 * size, ProtFlags::empty(), MapFlags::PRIVATE)
            .unwrap()
            .byte_add(size);
        mprotect(page, size, MprotectFlags::READ | MprotectFlags::WRITE).unwrap();
        page.expose_provenance()
    };
    (start as Address, (start + size) as Address)
}

#[test]
fn nothing_is_read_beyond_a_range() {
    let (input, output, (_, tables_end)) = (lone_page(), lone_page(), lone_page());
    let sources = Table { at: tables_end - 16, len: 2 };
    for runner in Runner::all(false) {
        for (bytes, streaming) in (0..600).flat_map(|bytes| [(bytes, false), (bytes, true)]) {
            let [from, to] = [input, output].map(|(start, end)| [start, end - bytes]);
            // SAFETY: the table lies at the end of its page, and the ranges within theirs.
            unsafe {
                std::ptr::with_exposed_provenance_mut::<[Address; 2]>(sources.at as usize).write(from);
                runner.copy(from[0], to[1], bytes, streaming);
                runner.copy(from[1], to[0], bytes, streaming);
            }
            for data_type in
                DataType::ALL.into_iter().filter(|data_type| bytes % data_type.size() as u64 == 0)
            {
                for (operator, bias) in [(Operator::Sum, 0), (Operator::PreMulSum, from[1])] {
                    let (scales, destinations, streaming) = (sources.at, table(&to), streaming.into());
                    let job = Combine {
                        data_type,
                        operator,
                        sources,
                        scales,
                        bias,
                        destinations,
                        bytes,
                        streaming,
                    };
                    // SAFETY: as above; a range that ends with its page is aligned to its elements.
                    unsafe { runner.combine(&job) };
                }
            }
        }
    }
}
