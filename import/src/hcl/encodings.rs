//! The functions on JSON, YAML and addresses.

use std::net::IpAddr;

use ipnet::{IpAdd, IpNet};

use super::data::{Data, Outcome, failed};
use super::eval::Evaluator;
use super::template::Draft;

/// `None` if there is no such function with that many arguments.
pub fn call<'a>(
    fuel: &Evaluator<'a>,
    name: &str,
    arguments: &[Data<'a>],
) -> Option<Outcome<Data<'a>>> {
    Some(match (name, arguments) {
        ("jsonencode", [value]) => encode(fuel, value, |it| Some(it.to_string())),
        ("yamlencode", [value]) => encode(fuel, value, |it| serde_saphyr::to_string(it).ok()),
        ("jsondecode", [text]) => decode(fuel, text, |it| serde_json::from_str(it).ok()),
        ("cidrhost", [network, number]) => host(network, number),
        ("cidrsubnet", [network, bits, number]) => subnet(network, bits, number),
        _ => return None,
    })
}

fn encode<'a>(
    fuel: &Evaluator<'a>,
    value: &Data<'a>,
    write: fn(&serde_json::Value) -> Option<String>,
) -> Outcome<Data<'a>> {
    fuel.spend(value.weight().saturating_mul(4))?;
    let mut draft = Draft::default();
    let json =
        value.clone().known()?.to_json(&mut |unknown| draft.miss(unknown).map(Into::into))?;
    let Some(text) = write(&json) else { return failed("a value cannot be encoded") };
    draft.text = text;
    draft.finish()
}

fn decode<'a>(
    fuel: &Evaluator<'a>,
    text: &Data<'a>,
    read: fn(&str) -> Option<serde_json::Value>,
) -> Outcome<Data<'a>> {
    let text = text.text()?;
    fuel.spend(text.len() * 4)?;
    read(&text).map_or_else(|| failed("a value cannot be decoded"), |it| Data::of_json(&it))
}

fn network(text: &Data) -> Outcome<IpNet> {
    text.text()?.parse().or_else(|_| failed("an expression needs a network, such as 192.0.2.0/24"))
}

/// A negative offset counts from the end.
fn nth(network: IpNet, offset: i128) -> Outcome<IpAddr> {
    let room = 1i128
        .checked_shl(u32::from(network.max_prefix_len() - network.prefix_len()).min(126))
        .unwrap_or(0);
    let offset = if offset < 0 { offset.saturating_add(room) } else { offset };
    match network.network() {
        _ if !(0..room).contains(&offset) => failed(format!("{network} has no such address")),
        IpAddr::V4(first) => Ok(first.saturating_add(offset as u32).into()),
        IpAddr::V6(first) => Ok(first.saturating_add(offset as u128).into()),
    }
}

fn host<'a>(text: &Data, number: &Data) -> Outcome<Data<'a>> {
    Ok(nth(network(text)?, number.number()? as i128)?.to_string().into())
}

fn subnet<'a>(text: &Data, bits: &Data, number: &Data) -> Outcome<Data<'a>> {
    let network = network(text)?;
    let length = bits.count()?.saturating_add(network.prefix_len().into());
    let Some(left) = usize::from(network.max_prefix_len()).checked_sub(length) else {
        return failed(format!("{network} has too few bits for that subnet"));
    };
    let offset = (number.count()? as i128).saturating_mul(1 << left.min(126));
    Ok(format!("{}/{length}", nth(network, offset)?).into())
}
