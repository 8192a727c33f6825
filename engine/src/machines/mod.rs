//! What is due for the machines of a pool: [`supply`] makes, replaces and destroys them, and [`repair`] finds those
//! that stay ill. Both only start operations, which do the work.

pub mod repair;
pub mod supply;
