//! Strings with `${…}` and `%{…}` in them.

use std::rc::Rc;

use hcl_edit::expr::Expression;
use hcl_edit::template::{Directive, Element, Strip, Template};

use super::data::{Data, Outcome, Scope, stand_in};
use super::eval::Evaluator;
use crate::value::Unknown;

/// Text of which parts may be unknown.
#[derive(Default)]
pub struct Draft {
    pub text: String,
    /// Why the first of them is.
    cause: Option<Rc<Unknown>>,
    /// A line break, and the spaces after it that are to go.
    indent: String,
}

impl Draft {
    /// Returns what to write in its place.
    pub fn miss(&mut self, unknown: Rc<Unknown>) -> Outcome<String> {
        let text = stand_in(&unknown);
        match &*unknown {
            Unknown::Failed(_) => return Err(unknown),
            Unknown::Partial { cause, .. } => self.cause.get_or_insert(cause.clone()),
            _ => self.cause.get_or_insert(unknown),
        };
        Ok(text)
    }

    pub fn push(&mut self, value: &Data) -> Outcome<()> {
        let text = value.text().or_else(|unknown| self.miss(unknown).map(Into::into))?;
        self.text.push_str(&text);
        Ok(())
    }

    pub fn finish<'a>(self) -> Outcome<Data<'a>> {
        match self.cause {
            Some(cause) => Err(Rc::new(Unknown::Partial { text: self.text, cause })),
            None => Ok(self.text.into()),
        }
    }
}

/// Whether it strips the space before it, and the space after it.
fn strips(element: &Element) -> (bool, bool) {
    let (first, last) = match element {
        Element::Literal(_) => return (false, false),
        Element::Interpolation(it) => (it.strip, it.strip),
        Element::Directive(directive) => match &**directive {
            Directive::If(it) => (it.if_expr.strip, it.endif_expr.strip),
            Directive::For(it) => (it.for_expr.strip, it.endfor_expr.strip),
        },
    };
    (first.strip_start(), last.strip_end())
}

/// `~` reaches only as far as the next or the last line, so the indentation of YAML survives it.
fn stripped(mut text: &str, start: bool, end: bool) -> &str {
    if start {
        let line = text.split_inclusive('\n').next().unwrap_or_default();
        text = &text[line.len() - line.trim_start().len()..];
    }
    if end {
        let line = text.split_inclusive('\n').next_back().unwrap_or_default();
        text = &text[..text.len() - line.len() + line.trim_end().len()];
    }
    text
}

impl<'a> Evaluator<'a> {
    /// `indent` is what `<<-` takes off each line. The parser has done that, but not within directives.
    pub fn template(
        &self,
        template: &'a Template,
        indent: usize,
        scope: &Scope<'a>,
    ) -> Outcome<Data<'a>> {
        if let Some(Element::Interpolation(only)) = template.as_single_element() {
            return self.known(&only.expr, scope);
        }
        let mut draft = Draft { indent: format!("\n{}", " ".repeat(indent)), ..Draft::default() };
        self.write(template, None, scope, &mut draft)?;
        draft.finish()
    }

    /// `around` has the marks of the directives before and after it.
    fn write(
        &self,
        template: &'a Template,
        around: Option<(Strip, Strip)>,
        scope: &Scope<'a>,
        draft: &mut Draft,
    ) -> Outcome<()> {
        let (opening, closing) = around.unwrap_or((Strip::None, Strip::None));
        for (at, element) in template.iter().enumerate() {
            match element {
                Element::Literal(text) => {
                    let before = at.checked_sub(1).and_then(|it| template.get(it));
                    let start = before.map_or(opening.strip_end(), |it| strips(it).1);
                    let end = template.get(at + 1).map_or(closing.strip_start(), |it| strips(it).0);
                    self.spend(1 + text.len() / 16)?;
                    let text = text.replace(around.map_or("\n", |_| &draft.indent), "\n");
                    draft.text.push_str(stripped(&text, start, end));
                }
                Element::Interpolation(it) => self.interpolate(&it.expr, scope, draft)?,
                Element::Directive(directive) => self.direct(directive, scope, draft)?,
            }
        }
        Ok(())
    }

    fn interpolate(
        &self,
        expression: &'a Expression,
        scope: &Scope<'a>,
        draft: &mut Draft,
    ) -> Outcome<()> {
        let before = draft.text.len();
        draft.push(&self.eval(expression, scope))?;
        self.spend((draft.text.len() - before) / 8)
    }

    fn direct(
        &self,
        directive: &'a Directive,
        scope: &Scope<'a>,
        draft: &mut Draft,
    ) -> Outcome<()> {
        match directive {
            Directive::If(it) => {
                let (head, end) = (&it.if_expr, it.endif_expr.strip);
                let middle = it.else_expr.as_ref().map_or(end, |it| it.strip);
                match (self.known(&head.cond_expr, scope)?.truth()?, &it.else_expr) {
                    (true, _) => {
                        self.write(&head.template, Some((head.strip, middle)), scope, draft)
                    }
                    (false, Some(other)) => {
                        self.write(&other.template, Some((middle, end)), scope, draft)
                    }
                    (false, None) => Ok(()),
                }
            }
            Directive::For(it) => {
                let (head, end) = (&it.for_expr, it.endfor_expr.strip);
                self.turns(head.key_var.as_ref(), &head.value_var, &head.collection_expr, scope)?
                    .try_for_each(|scope| {
                        self.write(&head.template, Some((head.strip, end)), &scope, draft)
                    })
            }
        }
    }
}
