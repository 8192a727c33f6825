//! The certificate authority, and the vault of secrets.

pub mod admin_file;
pub mod caller;
pub mod pki;
pub mod vault;
