//! The enrollment token: `drover1.<SHA-256 of the CA certificate>.<secret>`.

use std::fmt;
use std::str::FromStr;

use drover_spec::Digest;

const PREFIX: &str = "drover1";
pub const SECRET_BYTES: usize = 16;

#[derive(Clone)]
pub struct Token {
    pub ca: Digest,
    pub secret: String,
}

/// Says nothing of the text, which may be most of a real token.
#[derive(Debug, thiserror::Error)]
#[error("that is not a whole Drover token; copy the line that `drover token create` prints")]
pub struct BadToken;

impl Token {
    /// Not `Display`, so that no format string prints the secret by accident.
    pub fn reveal(&self) -> String {
        format!("{PREFIX}.{}.{}", self.ca, self.secret)
    }
}

impl FromStr for Token {
    type Err = BadToken;

    fn from_str(text: &str) -> Result<Token, BadToken> {
        match text.trim().split('.').collect::<Vec<_>>()[..] {
            [PREFIX, ca, secret] if secret.len() == 2 * SECRET_BYTES => {
                Ok(Token { ca: ca.parse().map_err(|_| BadToken)?, secret: secret.to_owned() })
            }
            _ => Err(BadToken),
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("ca", &self.ca).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pasted_token_is_read_and_a_cut_one_is_refused() {
        let token = Token { ca: Digest::of(b"ca"), secret: "ab".repeat(SECRET_BYTES) };
        let text = token.reveal();
        assert_eq!(format!(" {text}\r\n").parse::<Token>().unwrap().reveal(), text);
        assert!((0..text.len()).all(|end| text[..end].parse::<Token>().is_err()));
        assert!(!format!("{token:?}").contains(&token.secret));
    }
}
