//! Every key of the spec, as data. The reader accepts these and no others, and the JSON Schema and
//! `docs/reference/spec.md` are made from them.

#[rustfmt::skip]
mod cluster;
#[rustfmt::skip]
mod kubernetes;
#[cfg(test)]
mod reference;
pub(crate) mod schema;
#[rustfmt::skip]
mod settings;

pub(crate) use self::cluster::*;
pub(crate) use self::kubernetes::*;
pub(crate) use self::settings::*;
