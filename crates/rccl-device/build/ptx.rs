//! The last touches to the compiler's PTX.

/// `launch::LANES`. Rust cannot state a kernel's block size; with it the driver allots registers so that a
/// block fits, and refuses a launch of any other size.
const BLOCK_SIZE: &str = ".reqntid 512, 1, 1\n";

/// Adds the block size, drops comments and indentation, and ends the text with a NUL.
pub(crate) fn finish(verbose: &str) -> String {
    let (mut text, mut in_signature) = (String::new(), false);
    for line in verbose.lines() {
        let (code, comment) = line.split_once("//").unwrap_or((line, ""));
        let code = code.trim();
        in_signature |= code.contains(".entry ");
        if in_signature && code == "{" {
            in_signature = false;
            text += BLOCK_SIZE;
        }
        // A value that does not matter is only a comment, so the driver would take the register to keep its old
        // one, all the way round every enclosing loop.
        if let Some(register) = comment.strip_prefix(" implicit-def: ") {
            let kind = match register.trim_end_matches(|c: char| c.is_ascii_digit()) {
                "%p" => "pred",
                "%rs" => "b16",
                "%rd" => "b64",
                _ => "b32",
            };
            text += &format!("mov.{kind} {register}, 0;\n");
        } else if !code.is_empty() {
            text.extend([code, "\n"]);
        }
    }
    text + "\0"
}
