//! Holds the symbol table, the constants and the layouts against the vendors' own headers.
//!
//! Each prototype is taken from the preprocessed header and becomes the head of a C function, whose body
//! asserts that every parameter has the size and class of its Rust counterpart.

use std::io::Write as _;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::abi::{
    AccessDescription, AllocationProperties, CONSTANTS, Handle, HipProperties, IpcHandle, Location,
};
use super::table::SYMBOLS;

/// What the calling convention sees of a parameter.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// An integer or opaque pointer of this size.
    Scalar(usize),
    /// A structure of this size, by value.
    Record(usize),
    /// A pointer to this many bytes. GNU C gives `void` a size of one, as Rust does `c_void`.
    Pointer(usize),
}

pub(super) trait Parameter {
    const SHAPE: Shape;
}

macro_rules! scalars {
    ($($type:ty),*) => {$(impl Parameter for $type { const SHAPE: Shape = Shape::Scalar(size_of::<Self>()); })*};
}
scalars!(u8, i32, u32, u64, usize, Handle);

impl Parameter for IpcHandle {
    const SHAPE: Shape = Shape::Record(size_of::<Self>());
}

impl<T> Parameter for *mut T {
    const SHAPE: Shape = Shape::Pointer(size_of::<T>());
}

impl<T> Parameter for *const T {
    const SHAPE: Shape = Shape::Pointer(size_of::<T>());
}

struct Vendor {
    folder_variable: &'static str,
    prelude: &'static str,
    status_type: &'static str,
    pick: fn(&'static str, &'static str) -> &'static str,
    layouts: Vec<(&'static str, usize)>,
}

impl Vendor {
    fn compile(&self, mode: &[&str], source: &str) -> Result<String, String> {
        let variable = self.folder_variable;
        let folder =
            std::env::var(variable).unwrap_or_else(|_| panic!("{variable} must name the headers' folder"));
        let mut compiler = Command::new("cc")
            .args(["-w", "-I", &folder])
            .args(mode)
            .args(["-xc", "-"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("a C compiler");
        write!(compiler.stdin.take().unwrap(), "#include <stddef.h>\n{}\n{source}", self.prelude).unwrap();
        let output = compiler.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    fn check(&self) {
        let header = self.compile(&["-E", "-P"], "").unwrap_or_else(|errors| panic!("{errors}"));
        let header = header.split_whitespace().collect::<Vec<_>>().join(" ");
        let mut probe = String::new();
        for symbol in SYMBOLS {
            let name = (self.pick)(symbol.cuda, symbol.hip);
            if !name.is_empty() {
                probe += &prototype_probe(&header, self.status_type, name, symbol.parameters);
            }
        }
        let constants = CONSTANTS.iter().map(|&(value, cuda, hip)| ((self.pick)(cuda, hip), value as usize));
        for (expression, value) in constants.chain(self.layouts.iter().copied()) {
            if !expression.is_empty() {
                probe += &assertion(&format!("{expression} == {value}"));
            }
        }
        probe += &assertion(&format!("sizeof({}) == sizeof(int)", self.status_type));
        self.compile(&["-fsyntax-only"], &probe).unwrap_or_else(|errors| panic!("{errors}"));
    }
}

fn assertion(condition: &str) -> String {
    format!("_Static_assert({condition}, \"{condition}\");\n")
}

fn prototype_probe(header: &str, status_type: &str, name: &str, shapes: &[Shape]) -> String {
    let (_, rest) =
        header.split_once(&format!("{status_type} {name}(")).unwrap_or_else(|| panic!("no {name}"));
    let list = &rest[..rest.find(')').unwrap()];
    let parameters: Vec<_> =
        list.split(',').map(str::trim).filter(|text| !["", "void"].contains(text)).collect();
    assert_eq!(parameters.len(), shapes.len(), "the parameters of {name}({list})");
    let mut probe = format!("void probe_{name}({list}) {{\n");
    for (declaration, shape) in parameters.iter().zip(shapes) {
        let parameter = declaration.rsplit([' ', '*']).next().unwrap();
        // The classes are 1 to 3 for integers, 5 for pointers and 12 for structures.
        let class = format!("__builtin_classify_type({parameter})");
        probe += &assertion(&match shape {
            Shape::Scalar(bytes) => format!("sizeof({parameter}) == {bytes} && {class} <= 5"),
            Shape::Record(bytes) => format!("sizeof({parameter}) == {bytes} && {class} == 12"),
            Shape::Pointer(bytes) => format!("sizeof(*{parameter}) == {bytes}"),
        });
    }
    probe + "}\n"
}

#[test]
#[ignore = "needs cuda.h, which `cargo xtask test` fetches"]
fn the_table_matches_cuda() {
    Vendor {
        folder_variable: "RCCL_TEST_CUDA_INCLUDE",
        // The macro also declares the earlier versions of functions, which every driver still exports.
        prelude: "#define __CUDA_API_VERSION_INTERNAL\n#include <cuda.h>",
        status_type: "CUresult",
        pick: |cuda, _| cuda,
        layouts: vec![
            ("offsetof(CUmemLocation, type)", offset_of!(Location, kind)),
            ("offsetof(CUmemLocation, id)", offset_of!(Location, device)),
            ("offsetof(CUmemAllocationProp, type)", offset_of!(AllocationProperties, kind)),
            (
                "offsetof(CUmemAllocationProp, requestedHandleTypes)",
                offset_of!(AllocationProperties, handle_types),
            ),
            ("offsetof(CUmemAllocationProp, location)", offset_of!(AllocationProperties, location)),
            ("offsetof(CUmemAccessDesc, location)", offset_of!(AccessDescription, location)),
            ("offsetof(CUmemAccessDesc, flags)", offset_of!(AccessDescription, flags)),
        ],
    }
    .check();
}

#[test]
#[ignore = "needs HIP's headers, which `cargo xtask test` fetches"]
fn the_table_matches_hip() {
    Vendor {
        folder_variable: "RCCL_TEST_HIP_INCLUDE",
        prelude: "#define __HIP_PLATFORM_AMD__\n#include <hip/hip_runtime_api.h>",
        status_type: "hipError_t",
        pick: |_, hip| hip,
        layouts: vec![(
            "offsetof(hipDeviceProp_tR0600, gcnArchName)",
            offset_of!(HipProperties, architecture),
        )],
    }
    .check();
}
