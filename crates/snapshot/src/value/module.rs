//! Data written by modules. Each item is tagged, so it can be passed without the module.

use crate::error::Result;
use crate::input::Input;

/// The nine characters in a module type's id. Its low ten bits are an encoding version.
pub fn module_name(id: u64) -> String {
    const ALPHABET: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    (0..9).map(|place| char::from(ALPHABET[(id >> (58 - 6 * place)) as usize & 63])).collect()
}

/// Passes items up to their end tag. Returns their stored size, with strings decompressed.
pub fn skip_module_data(input: &mut Input) -> Result<u64> {
    let mut bytes = 0;
    loop {
        let start = input.offset();
        match input.length()? {
            0 => return Ok(bytes),
            1 | 2 => input.skip_lengths(1)?,
            3 => input.skip(4)?,
            4 => input.skip(8)?,
            5 => {
                bytes += input.skip_string()?;
                continue;
            }
            _ => return Err(input.damaged("a module's data has an unknown tag")),
        }
        bytes += input.offset() - start;
    }
}
