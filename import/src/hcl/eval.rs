//! Expressions.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use drover_spec::text::quote;
use hcl_edit::expr::{
    BinaryOp, BinaryOperator as Op, Expression, ForExpr, ObjectKey, Traversal,
    TraversalOperator as Step, UnaryOperator,
};
use hcl_edit::{Decorated, Ident};

use super::data::{Data, Entries, Outcome, Scope, failed};
use super::module::{Input, Module, attribute};
use crate::value::Unknown;

pub const TOO_MUCH: &str =
    "its loops and expressions expand to more than an import may take; import the state";
/// In units of [`Data::weight`]. It is enough for the most nodes that a spec may have.
const FUEL: usize = 6_000_000;
const MAX_DEPTH: usize = 160;

pub struct Evaluator<'a> {
    pub module: &'a Module<'a>,
    inputs: &'a HashMap<String, Input>,
    /// Variables, locals and resources, by the two parts of their names.
    named: RefCell<HashMap<(&'a str, &'a str), Data<'a>>>,
    fuel: Cell<usize>,
    depth: Cell<usize>,
}

impl<'a> Evaluator<'a> {
    pub fn new(module: &'a Module<'a>, inputs: &'a HashMap<String, Input>) -> Evaluator<'a> {
        Evaluator { module, inputs, named: RefCell::default(), fuel: FUEL.into(), depth: 0.into() }
    }

    pub fn spend(&self, amount: usize) -> Outcome<()> {
        self.fuel.update(|left| left.saturating_sub(amount));
        if self.is_spent() { failed(TOO_MUCH) } else { Ok(()) }
    }

    pub fn is_spent(&self) -> bool {
        self.fuel.get() == 0
    }

    pub fn eval(&self, expression: &'a Expression, scope: &Scope<'a>) -> Data<'a> {
        self.known(expression, scope).unwrap_or_else(Data::Unknown)
    }

    /// The value itself is known, though parts of it may not be.
    pub fn known(&self, expression: &'a Expression, scope: &Scope<'a>) -> Outcome<Data<'a>> {
        self.spend(1)?;
        if self.depth.get() >= MAX_DEPTH {
            return failed("an expression refers to itself, or is nested too deeply");
        }
        self.depth.update(|it| it + 1);
        let value = self.dispatch(expression, scope);
        self.depth.update(|it| it - 1);
        value?.known()
    }

    fn dispatch(&self, expression: &'a Expression, scope: &Scope<'a>) -> Outcome<Data<'a>> {
        match expression {
            Expression::Null(_) => Ok(Data::Null),
            Expression::Bool(value) => Ok(Data::Bool(*value.value())),
            Expression::Number(value) => Ok(Data::Number(value.as_f64().unwrap_or_default())),
            Expression::String(text) => self.spend(text.len() / 16).map(|()| text.as_str().into()),
            Expression::Array(items) => {
                Data::list(items.iter().map(|it| self.eval(it, scope)).collect())
            }
            Expression::Object(object) => self.object(object, scope),
            Expression::StringTemplate(template) => self.template(template, 0, scope),
            Expression::HeredocTemplate(heredoc) => {
                self.template(&heredoc.template, heredoc.indent().unwrap_or(0), scope)
            }
            Expression::Parenthesis(inner) => self.known(inner.inner(), scope),
            Expression::Variable(name) => match scope.get(name.as_str()) {
                Some(value) => Ok(value.clone()),
                None => failed(format!("{} is not declared", quote(name.as_str()))),
            },
            Expression::Conditional(it) => match self.known(&it.cond_expr, scope)?.truth()? {
                true => self.known(&it.true_expr, scope),
                false => self.known(&it.false_expr, scope),
            },
            Expression::FuncCall(call) => self.call(call, scope),
            Expression::Traversal(traversal) => self.traverse(traversal, scope),
            Expression::UnaryOp(it) => match (it.operator.value(), self.known(&it.expr, scope)?) {
                (UnaryOperator::Not, value) => value.truth().map(|it| Data::Bool(!it)),
                (UnaryOperator::Neg, value) => value.number().map(|it| Data::Number(0.0 - it)),
            },
            Expression::BinaryOp(operation) => self.operate(operation, scope),
            Expression::ForExpr(each) => self.collect(each, scope),
        }
    }

    fn object(&self, object: &'a hcl_edit::expr::Object, scope: &Scope<'a>) -> Outcome<Data<'a>> {
        let mut entries = Entries::new();
        for (key, value) in object.iter() {
            let key = match key {
                ObjectKey::Ident(name) => name.as_str().into(),
                ObjectKey::Expression(key) => self.known(key, scope)?.text()?,
            };
            self.spend(4 + key.len() / 16)?;
            entries.insert(key, self.eval(value.expr(), scope));
        }
        // A map's first entry takes room for eleven.
        self.spend(12)?;
        Data::map(entries)
    }

    fn operate(&self, operation: &'a BinaryOp, scope: &Scope<'a>) -> Outcome<Data<'a>> {
        let operator = *operation.operator.value();
        let (left, right) =
            (self.eval(&operation.lhs_expr, scope), self.eval(&operation.rhs_expr, scope));
        let numbers = || Ok::<_, Rc<Unknown>>((left.number()?, right.number()?));
        let compare =
            |holds: fn(&f64, &f64) -> bool| numbers().map(|(a, b)| Data::Bool(holds(&a, &b)));
        let compute = |result: fn(f64, f64) -> f64| match numbers().map(|(a, b)| result(a, b))? {
            result if result.is_finite() => Ok(Data::Number(result)),
            _ => failed("an expression divides by zero"),
        };
        match operator {
            Op::Eq | Op::NotEq => {
                Ok(Data::Bool(self.equal(&left, &right)? == (operator == Op::Eq)))
            }
            Op::And | Op::Or => {
                let decisive = operator == Op::Or;
                match (left.truth(), right.truth()) {
                    (Ok(side), _) | (_, Ok(side)) if side == decisive => Ok(Data::Bool(decisive)),
                    (left, right) => left.and(right).map(Data::Bool),
                }
            }
            Op::Less => compare(f64::lt),
            Op::LessEq => compare(f64::le),
            Op::Greater => compare(f64::gt),
            Op::GreaterEq => compare(f64::ge),
            Op::Plus => compute(|a, b| a + b),
            Op::Minus => compute(|a, b| a - b),
            Op::Mul => compute(|a, b| a * b),
            Op::Div => compute(|a, b| a / b),
            Op::Mod => compute(|a, b| a % b),
        }
    }

    pub fn equal(&self, left: &Data<'a>, right: &Data<'a>) -> Outcome<bool> {
        match (left.clone().known()?, right.clone().known()?) {
            (Data::Null, other) | (other, Data::Null) => Ok(matches!(other, Data::Null)),
            (Data::Text(left), Data::Text(right)) => {
                self.spend(left.len() / 256).map(|()| left == right)
            }
            _ => {
                self.spend(left.weight().saturating_add(right.weight()).saturating_mul(2))?;
                Ok(left.identity()? == right.identity()?)
            }
        }
    }

    /// One scope for each turn of a loop.
    pub fn turns(
        &self,
        key_name: Option<&'a Decorated<Ident>>,
        value_name: &'a Decorated<Ident>,
        collection: &'a Expression,
        scope: &Scope<'a>,
    ) -> Outcome<impl Iterator<Item = Scope<'a>>> {
        let pairs = self.known(collection, scope)?.pairs()?;
        self.spend(pairs.len())?;
        Ok(pairs.into_iter().map(move |(key, value)| {
            let inner = scope.with(value_name.as_str(), value);
            key_name.map_or(inner.clone(), |name| inner.with(name.as_str(), key))
        }))
    }

    fn collect(&self, each: &'a ForExpr, scope: &Scope<'a>) -> Outcome<Data<'a>> {
        let (mut items, mut groups) = (Vec::new(), BTreeMap::<_, Vec<Data>>::new());
        let intro = &each.intro;
        for scope in
            self.turns(intro.key_var.as_ref(), &intro.value_var, &intro.collection_expr, scope)?
        {
            self.spend(2)?;
            if let Some(condition) = &each.cond
                && !self.known(&condition.expr, &scope)?.truth()?
            {
                continue;
            }
            let value = self.eval(&each.value_expr, &scope);
            match &each.key_expr {
                Some(key) => {
                    groups.entry(self.known(key, &scope)?.text()?).or_default().push(value)
                }
                None => items.push(value),
            }
        }
        if each.key_expr.is_none() {
            return Data::list(items);
        }
        self.spend(12)?;
        let entries = groups.into_iter().map(|(key, values)| match values.as_slice() {
            _ if each.grouping => Ok((key, Data::list(values)?)),
            [only] => Ok((key, only.clone())),
            _ => failed(format!("a `for` expression gives the key {} twice", quote(&key))),
        });
        Data::map(entries.collect::<Outcome<_>>()?)
    }

    fn traverse(&self, traversal: &'a Traversal, scope: &Scope<'a>) -> Outcome<Data<'a>> {
        let mut steps = traversal.operators.as_slice();
        let Some(mut root) =
            traversal.expr.as_variable().map(Ident::as_str).filter(|it| scope.get(it).is_none())
        else {
            return self.follow(self.eval(&traversal.expr, scope), steps, scope);
        };
        while let Some((Step::GetAttr(name), rest)) =
            steps.split_first().map(|it| (it.0.value(), it.1))
        {
            // `resource.TYPE.NAME` is another spelling of `TYPE.NAME`.
            if root != "resource" {
                return self.follow(self.reference(root, name.as_str()), rest, scope);
            }
            (root, steps) = (name.as_str(), rest);
        }
        failed(format!("{} is not declared", quote(root)))
    }

    fn follow(
        &self,
        mut value: Data<'a>,
        steps: &'a [Decorated<Step>],
        scope: &Scope<'a>,
    ) -> Outcome<Data<'a>> {
        let mut rest = steps;
        while let Some((step, after)) = rest.split_first() {
            self.spend(1)?;
            rest = after;
            value = match step.value() {
                Step::GetAttr(name) => self.index(&value, &name.as_str().into()),
                Step::Index(key) => self.index(&value, &self.known(key, scope)?),
                Step::LegacyIndex(at) => self.index(&value, &Data::Number(*at.value() as f64)),
                splat => {
                    // `.*` takes only the attributes that follow it, and `[*]` takes everything.
                    let is_taken = |it: &&Decorated<Step>| {
                        matches!(
                            (splat, it.value()),
                            (Step::FullSplat(_), _) | (_, Step::GetAttr(_))
                        )
                    };
                    let taken;
                    (taken, rest) = rest.split_at(rest.iter().take_while(is_taken).count());
                    self.splat(value, taken, scope)
                }
            }
            .unwrap_or_else(Data::Unknown);
        }
        Ok(value)
    }

    fn splat(
        &self,
        value: Data<'a>,
        steps: &'a [Decorated<Step>],
        scope: &Scope<'a>,
    ) -> Outcome<Data<'a>> {
        let items = match value.known()? {
            Data::Null => Vec::new(),
            Data::List(it) | Data::Set(it) => it.all.clone(),
            only => vec![only],
        };
        self.spend(items.len())?;
        if steps.len() > MAX_DEPTH {
            return failed("an expression is nested too deeply");
        }
        Data::list(
            items.into_iter().map(|it| self.follow(it, steps, scope)).collect::<Outcome<_>>()?,
        )
    }

    pub fn index(&self, value: &Data<'a>, key: &Data<'a>) -> Outcome<Data<'a>> {
        let found = match value {
            Data::Map(map) => map.all.get(&key.text()?),
            Data::Instance(instance) => return self.argument(instance, &key.text()?),
            Data::Unknown(unknown) => {
                let Unknown::Computed(path) = &**unknown else { return Err(unknown.clone()) };
                let path = format!("{path}.{}", key.text()?);
                self.spend(4 + path.len() / 16)?;
                return Err(Rc::new(Unknown::Computed(path)));
            }
            _ => value.items()?.get(key.count()?),
        };
        match found {
            Some(found) => Ok(found.clone()),
            None => failed(format!(
                "an expression asks for {}, which is not there",
                quote(&key.text()?)
            )),
        }
    }

    fn reference(&self, root: &'a str, name: &'a str) -> Data<'a> {
        match (root, name) {
            ("path", _) => ".".into(),
            ("each", _) => Data::Unknown(Rc::new(Unknown::Failed(
                "`each` exists only in a resource with `for_each`; in a `dynamic` block, write the block's name in its place".into(),
            ))),
            ("count", _) => Data::Unknown(Rc::new(Unknown::Failed("`count` exists only in a resource that has one".into()))),
            ("var", _) => self.once(root, name, || self.variable(name)),
            ("local", _) => self.once(root, name, || match self.module.locals.get(name) {
                Some(expression) => self.known(expression, &Scope::default()),
                None => Err(Rc::new(Unknown::Undeclared(format!("local.{name}")))),
            }),
            _ => self.resource(root, name),
        }
    }

    pub fn once(
        &self,
        root: &'a str,
        name: &'a str,
        work: impl FnOnce() -> Outcome<Data<'a>>,
    ) -> Data<'a> {
        if let Some(value) = self.named.borrow().get(&(root, name)) {
            return value.clone();
        }
        let circular = Unknown::Failed(format!("`{root}.{name}` refers to itself"));
        self.named.borrow_mut().insert((root, name), Data::Unknown(Rc::new(circular)));
        let value = work().unwrap_or_else(Data::Unknown);
        self.named.borrow_mut().insert((root, name), value.clone());
        value
    }

    fn variable(&self, name: &str) -> Outcome<Data<'a>> {
        let Some(declared) = self.module.variables.get(name) else {
            return Err(Rc::new(Unknown::Undeclared(format!("var.{name}"))));
        };
        let setting = |key| attribute(&declared.items, key);
        if setting("sensitive").is_some_and(|it| it.as_bool() != Some(false)) {
            return Err(Rc::new(Unknown::Secret));
        }
        let value = match (self.inputs.get(name), setting("default")) {
            (Some(Input::Json(json)), _) => Data::of_json(json)?,
            (Some(Input::Written(it)), _) | (None, Some(it)) => {
                self.known(it, &Scope::default())?
            }
            (None, None) => return Err(Rc::new(Unknown::Variable(name.into()))),
        };
        let is_nullable = setting("nullable").is_none_or(|it| it.as_bool() != Some(false));
        let value = match (value, setting("default")) {
            (Data::Null, Some(default)) if !is_nullable => {
                self.known(default, &Scope::default())?
            }
            (value, _) => value,
        };
        self.spend(value.weight())?;
        setting("type").map_or(Ok(value.clone()), |of| self.convert(value, of))
    }
}
