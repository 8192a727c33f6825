//! The functions on text.

use super::data::{Data, Outcome, failed, unsupported};
use super::eval::Evaluator;
use super::template::Draft;

/// `None` if there is no such function with that many arguments.
pub fn call<'a>(
    fuel: &Evaluator<'a>,
    name: &str,
    arguments: &[Data<'a>],
) -> Option<Outcome<Data<'a>>> {
    let one = |work: fn(&str) -> Data<'a>, text: &Data| text.text().map(|it| work(&it));
    let two =
        |work: fn(&str, &str) -> Data<'a>, a: &Data, b: &Data| Ok(work(&a.text()?, &b.text()?));
    Some(match (name, arguments) {
        ("length", [text]) => one(|it| it.chars().count().into(), text),
        ("lower", [text]) => one(|it| it.to_lowercase().into(), text),
        ("upper", [text]) => one(|it| it.to_uppercase().into(), text),
        ("trimspace", [text]) => one(|it| it.trim().into(), text),
        ("chomp", [text]) => one(|it| it.trim_end_matches(['\r', '\n']).into(), text),
        ("trim", [a, b]) if b.weight() < 16 => {
            two(|a, b| a.trim_matches(|c| b.contains(c)).into(), a, b)
        }
        ("trimprefix", [a, b]) => two(|a, b| a.strip_prefix(b).unwrap_or(a).into(), a, b),
        ("trimsuffix", [a, b]) => two(|a, b| a.strip_suffix(b).unwrap_or(a).into(), a, b),
        ("startswith", [a, b]) => two(|a, b| Data::Bool(a.starts_with(b)), a, b),
        ("endswith", [a, b]) => two(|a, b| Data::Bool(a.ends_with(b)), a, b),
        ("strcontains", [a, b]) => two(|a, b| Data::Bool(a.contains(b)), a, b),
        ("split", [separator, text]) => split(fuel, separator, text),
        ("join", [separator, lists @ ..]) => join(fuel, separator, lists),
        ("replace", [text, old, new]) => replace(fuel, text, old, new),
        ("indent", [width, text]) => width.count().and_then(|width| {
            fuel.spend(width)?;
            replace(fuel, text, &"\n".into(), &format!("\n{}", " ".repeat(width)).into())
        }),
        ("substr", [text, offset, length]) => substring(text, offset, length),
        ("format", [pattern, values @ ..]) => format(fuel, pattern, values),
        ("formatlist", [pattern, values @ ..]) => format_each(fuel, pattern, values),
        _ => return None,
    })
}

fn split<'a>(fuel: &Evaluator<'a>, separator: &Data, text: &Data) -> Outcome<Data<'a>> {
    let (separator, text) = (separator.text()?, text.text()?);
    let parts = text.split(&*separator).filter(|it| !it.is_empty() || !separator.is_empty());
    fuel.spend(2 * parts.clone().count())?;
    Data::list(parts.map(Data::from).collect())
}

fn join<'a>(fuel: &Evaluator<'a>, separator: &Data<'a>, lists: &[Data<'a>]) -> Outcome<Data<'a>> {
    let items = lists.iter().map(Data::items).collect::<Outcome<Vec<_>>>()?.concat();
    fuel.spend(items.len().saturating_mul(separator.weight()))?;
    let mut draft = Draft::default();
    items.iter().flat_map(|it| [separator, it]).skip(1).try_for_each(|it| draft.push(it))?;
    draft.finish()
}

fn replace<'a>(fuel: &Evaluator<'a>, text: &Data, old: &Data, new: &Data) -> Outcome<Data<'a>> {
    let (text, old) = (text.text()?, old.text()?);
    if old.len() > 1 && old.starts_with('/') && old.ends_with('/') {
        return unsupported("`replace` with a regular expression");
    }
    fuel.spend(text.matches(&*old).count().saturating_mul(new.weight()))?;
    Ok(text.replace(&*old, &new.text()?).into())
}

fn substring<'a>(text: &Data, offset: &Data, length: &Data) -> Outcome<Data<'a>> {
    let (text, offset, length) = (text.text()?, offset.number()?, length.number()?);
    let offset = if offset < 0.0 { offset + text.chars().count() as f64 } else { offset };
    let length = if length < 0.0 { usize::MAX } else { length as usize };
    Ok(text.chars().skip(offset as usize).take(length).collect::<String>().into())
}

fn format_each<'a>(
    fuel: &Evaluator<'a>,
    pattern: &Data<'a>,
    values: &[Data<'a>],
) -> Outcome<Data<'a>> {
    values.iter().try_for_each(|it| it.clone().known().map(drop))?;
    let rows = values.iter().filter_map(|it| it.items().ok()).map(<[_]>::len).max().unwrap_or(1);
    let row = |at: usize| {
        fuel.spend(values.len())?;
        let cell = |it: &Data<'a>| {
            if it.items().is_ok() { fuel.index(it, &at.into()) } else { Ok(it.clone()) }
        };
        let cells = values.iter().map(cell).collect::<Outcome<Vec<_>>>()?;
        Ok(format(fuel, pattern, &cells).unwrap_or_else(Data::Unknown))
    };
    Data::list((0..rows).map(row).collect::<Outcome<_>>()?)
}

fn format<'a>(fuel: &Evaluator<'a>, pattern: &Data<'a>, values: &[Data<'a>]) -> Outcome<Data<'a>> {
    fuel.spend(pattern.weight())?;
    let pattern = pattern.text()?;
    let (mut draft, mut rest, mut next) = (Draft::default(), &*pattern, 0usize);
    while let Some((before, after)) = rest.split_once('%') {
        draft.text.push_str(before);
        let Some((end, verb)) = after.char_indices().find(|(_, c)| c.is_alphabetic() || *c == '%')
        else {
            return failed("the pattern of `format` ends in the middle of a verb");
        };
        rest = &after[end + verb.len_utf8()..];
        if verb == '%' {
            draft.text.push('%');
            continue;
        }
        let (layout, index) = after[..end].split_once('[').unwrap_or((&after[..end], ""));
        let (index, more) = index.split_once(']').unwrap_or_default();
        let layout = &[layout, more].concat();
        next = index.parse().unwrap_or(next + 1);
        let Some(value) = next.checked_sub(1).and_then(|at| values.get(at)) else {
            return failed("`format` has too few arguments");
        };
        let text = formatted(verb, layout, value).or_else(|unknown| draft.miss(unknown))?;
        fuel.spend(1 + text.len() / 8)?;
        draft.text.push_str(&text);
    }
    draft.text.push_str(rest);
    draft.finish()
}

/// `layout` is what stands between the `%` and the verb, such as `03` or `-8.2`.
fn formatted(verb: char, layout: &str, value: &Data) -> Outcome<String> {
    let (width, precision) = layout.split_once('.').unwrap_or((layout, ""));
    let size = |text: &str| match text {
        "" => Ok(None),
        _ => text
            .parse::<u8>()
            .map(|it| Some(usize::from(it)))
            .or_else(|_| unsupported("this layout in `format`")),
    };
    let (room, precision) = (size(width.trim_start_matches('-'))?.unwrap_or(0), size(precision)?);
    let text = match verb {
        's' => value.text()?.chars().take(precision.unwrap_or(usize::MAX)).collect(),
        'v' | 't' => value.text()?.to_string(),
        'q' => serde_json::Value::from(&*value.text()?).to_string(),
        'd' if value.number()?.fract() == 0.0 => value.number()?.to_string(),
        'x' => format!("{:x}", value.count()?),
        'f' => format!("{:.*}", precision.unwrap_or(6), value.number()?),
        _ => return unsupported(format!("this use of `%{verb}` in `format`")),
    };
    Ok(match width.chars().next() {
        Some('-') => format!("{text:<room$}"),
        Some('0') => format!("{text:0>room$}"),
        _ => format!("{text:>room$}"),
    })
}
