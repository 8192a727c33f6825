//! SHA-256 digests, which name configs and specs by their meaning.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A SHA-256 digest, written as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Digest(
    #[serde(serialize_with = "in_hex", deserialize_with = "hex::deserialize")] [u8; 32],
);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a digest is 64 hex digits; copy it whole")]
pub struct DigestError;

impl Digest {
    pub fn of(bytes: &[u8]) -> Digest {
        let mut sum = [0; 32];
        sum.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
        Digest(sum)
    }

    /// The first 12 hex digits, for people.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        with_digits(&self.0, |digits| f.pad(digits))
    }
}

fn in_hex<S: serde::Serializer>(sum: &[u8; 32], serializer: S) -> Result<S::Ok, S::Error> {
    with_digits(sum, |digits| serializer.serialize_str(digits))
}

/// On the stack, since each node's record holds several and is written at each step.
fn with_digits<T>(sum: &[u8; 32], read: impl FnOnce(&str) -> T) -> T {
    let mut digits = [0; 64];
    // Two digits for each byte always fit.
    _ = hex::encode_to_slice(sum, &mut digits);
    read(str::from_utf8(&digits).unwrap_or_default())
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Digest({})", self.short())
    }
}

impl FromStr for Digest {
    type Err = DigestError;

    fn from_str(text: &str) -> Result<Self, DigestError> {
        let mut sum = [0; 32];
        hex::decode_to_slice(text, &mut sum).map_err(|_| DigestError)?;
        Ok(Digest(sum))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_sha256_in_hex_everywhere() {
        let hex = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        let digest = Digest::of(b"abc");
        assert_eq!(digest.to_string(), hex);
        assert_eq!(hex.parse(), Ok(digest));
        assert_eq!(serde_json::to_value(digest).unwrap(), hex);
        assert_eq!(digest.short().parse::<Digest>(), Err(DigestError));
    }
}
