//! Reads the embedded GPU images for what no simulation can see: scopes, spills and float modes.
//!
//! `cargo xtask test` runs these with every image built, and names the tools in `RCCL_TEST_PTXAS` and
//! `RCCL_TEST_LLVM_OBJDUMP` (LLVM 22 or later).

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use kernels::launch::{LANES, RUN_WORDS, STAGE_WORDS};
use rccl_device::images;

const KERNELS: [(&str, usize); 2] = [("rccl_run", RUN_WORDS), ("rccl_stage", STAGE_WORDS)];

fn image(target: &str) -> &'static [u8] {
    let found = images().iter().find(|image| image.target == target);
    found.unwrap_or_else(|| panic!("no {target} image: build with RCCL_RUST_SRC set")).bytes
}

fn ptx() -> &'static str {
    std::ffi::CStr::from_bytes_with_nul(image("sm_80")).unwrap().to_str().unwrap()
}

fn file(name: &str, bytes: &[u8]) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::write(&path, bytes).unwrap();
    path
}

/// All that the tool named by `variable` prints about `input`.
fn tool(variable: &str, arguments: &[&str], input: &Path) -> String {
    let program = env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"));
    let output = Command::new(program).args(arguments).arg(input).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{text}");
    text
}

/// A listing's instructions, each as its opcode and then its other words.
struct Listing<'a>(Vec<Vec<&'a str>>);

impl<'a> Listing<'a> {
    fn new(text: &'a str) -> Self {
        let words = |line: &'a str| {
            let code = line.split("//").next().unwrap();
            code.split([' ', '\t', ',', ';'])
                .filter(|word| !word.is_empty() && !word.starts_with('@'))
                .collect()
        };
        Self(text.lines().map(words).filter(|words: &Vec<_>| !words.is_empty()).collect())
    }

    /// Requires an instruction with each pattern's opcode and all of its other words.
    #[track_caller]
    fn has(&self, patterns: &[&str]) {
        for pattern in patterns {
            assert!(
                self.0.iter().any(|words| pattern.split(' ').all(|word| words.contains(&word))),
                "no {pattern}"
            );
        }
    }

    #[track_caller]
    fn has_no(&self, what: &str, is_one: impl Fn(&str, &[&str]) -> bool) {
        let found = self.0.iter().find(|words| is_one(words[0], &words[1..]));
        assert!(found.is_none(), "{what}: {found:?}");
    }
}

#[test]
#[ignore = "needs the GPU images"]
fn ptx_keeps_the_promises() {
    let listing = Listing::new(ptx());
    listing.has(&[
        "ld.relaxed.sys.u64",
        "ld.relaxed.sys.v2.u64",
        "st.relaxed.sys.u64",
        "st.relaxed.sys.v2.u64",
    ]);
    listing.has(&["fence.acq_rel.sys", "ld.v4.b32", "st.v4.b32", "add.rn.f32", "div.rn.f32"]);
    let any_of = |opcode: &str, parts: &[&str]| opcode.split('.').any(|part| parts.contains(&part));
    listing.has_no("an ordered access with a narrower scope", |opcode, _| {
        any_of(opcode, &["relaxed", "acquire", "release", "volatile", "fence", "membar", "atom"])
            && !any_of(opcode, &["sys"])
    });
    listing.has_no("a load that assumes nobody writes", |opcode, _| any_of(opcode, &["nc"]));
    listing.has_no("a panic, a call or local memory", |opcode, _| any_of(opcode, &["trap", "call", "local"]));
    // The driver may fuse an operation that does not state its rounding.
    listing.has_no("inexact arithmetic", |opcode, _| {
        let unrounded = any_of(opcode, &["add", "sub", "mul", "div"]) && !any_of(opcode, &["rn"]);
        any_of(opcode, &["f32", "f64"]) && (unrounded || any_of(opcode, &["fma", "mad", "ftz", "approx"]))
    });
    for (name, words) in KERNELS {
        let signature = format!(
            ".entry {name}(\n.param .align 8 .b8 {name}_param_0[{}]\n)\n.reqntid {LANES}, 1, 1\n",
            8 * words
        );
        assert!(ptx().contains(&signature), "no {signature}");
    }
}

#[test]
#[ignore = "needs the GPU images and ptxas"]
fn ptx_fits_the_registers_of_every_generation() {
    let source = file("kernels.ptx", ptx().as_bytes());
    for target in ["sm_80", "sm_90", "sm_100", "sm_120"] {
        let report =
            tool("RCCL_TEST_PTXAS", &["--verbose", "--output-file=/dev/null", "--gpu-name", target], &source);
        let clean = report.matches(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads").count();
        assert_eq!(clean, KERNELS.len(), "{report}");
        let counts =
            report.split("Used ").skip(1).map(|rest| rest.split(' ').next().unwrap().parse::<u32>().unwrap());
        assert_eq!(
            counts.filter(|registers| registers * LANES <= 64 << 10).count(),
            KERNELS.len(),
            "{report}"
        );
    }
}

/// Checks a code object. `system` is how its target spells a flag's load and store, and a fence, at system
/// scope; `wide` is its suffix for 16 bytes.
fn check_amd(target: &str, system: &[&str], wide: &str) {
    let object = file(target, image(target));
    let code = tool("RCCL_TEST_LLVM_OBJDUMP", &["--disassemble"], &object);
    let listing = Listing::new(&code);
    listing.has(system);
    listing.has(&[&format!("flat_load_{wide}"), &format!("flat_store_{wide}")]);
    listing.has_no("an access with a narrower scope", |opcode, rest| {
        let block = opcode.starts_with("flat_") && rest.contains(&"scope:SCOPE_SE");
        block || rest.contains(&"scope:SCOPE_DEV") || rest.contains(&"sc0") != rest.contains(&"sc1")
    });
    listing.has_no("a panic or a call", |opcode, _| {
        ["s_trap", "s_swap"].iter().any(|start| opcode.starts_with(start))
    });
    listing.has_no("a fused or truncating conversion", |opcode, _| {
        opcode.contains("_mix") || opcode.contains("rtz")
    });

    let descriptors = tool("RCCL_TEST_LLVM_OBJDUMP", &["--disassemble-all", "--section=.rodata"], &object);
    for (name, words) in KERNELS {
        let (_, rest) = descriptors.split_once(&format!(".amdhsa_kernel {name}\n")).unwrap();
        Listing::new(rest.split(".end_amdhsa_kernel").next().unwrap()).has(&[
            &format!(".amdhsa_kernarg_size {}", 8 * words),
            ".amdhsa_private_segment_fixed_size 0",
            ".amdhsa_uses_dynamic_stack 0",
            ".amdhsa_float_denorm_mode_32 3",
            ".amdhsa_float_denorm_mode_16_64 3",
            ".amdhsa_float_round_mode_32 0",
            ".amdhsa_float_round_mode_16_64 0",
        ]);
    }
}

macro_rules! amd {
    ($($target:ident: $system:expr, $wide:literal;)*) => {$(
        #[test]
        #[ignore = "needs the GPU images and llvm-objdump"]
        fn $target() {
            check_amd(stringify!($target), $system, $wide);
        }
    )*};
}

const SCOPE_BITS: &[&str] =
    &["flat_load_dwordx2 sc0 sc1", "flat_store_dwordx2 sc0 sc1", "buffer_wbl2 sc0 sc1", "buffer_inv sc0 sc1"];
const SCOPE_FIELD: &[&str] = &[
    "flat_load_b64 scope:SCOPE_SYS",
    "flat_store_b64 scope:SCOPE_SYS",
    "global_wb scope:SCOPE_SYS",
    "global_inv scope:SCOPE_SYS",
];

// On gfx90a and gfx1100 every store is written through, so a flag's has no mark.
amd! {
    gfx90a: &["flat_load_dwordx2 glc", "buffer_wbl2", "buffer_invl2", "buffer_wbinvl1_vol"], "dwordx4";
    gfx942: SCOPE_BITS, "dwordx4";
    gfx950: SCOPE_BITS, "dwordx4";
    gfx1100: &["flat_load_b64 glc", "buffer_gl0_inv", "buffer_gl1_inv"], "b128";
    gfx1201: SCOPE_FIELD, "b128";
    gfx1250: SCOPE_FIELD, "b128";
}

#[test]
#[ignore = "needs the GPU images"]
fn images_name_no_path_of_the_build() {
    assert!(!images().is_empty());
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_str().unwrap();
    for image in images() {
        let text = String::from_utf8_lossy(image.bytes);
        assert!(!text.contains(workspace) && !text.contains("rustlib"), "{}", image.target);
    }
}
