//! Choosing among a name's overloads, by the rules in the chapter "Type Conversion" of
//! PostgreSQL's manual.

use crate::cast::is_implicit;
use crate::{Overload, Type};

#[derive(Clone, Debug)]
pub struct Resolved {
    pub overload: Overload,
    /// What each argument must be cast to.
    pub types: Vec<Type>,
    pub returns: Type,
}

#[derive(Debug, PartialEq)]
pub enum Unresolved {
    NoneFits,
    Ambiguous,
}

/// The result type of a `CASE`, a `UNION` or the like, or else the two types that conflict.
pub fn common_type<'a>(types: impl IntoIterator<Item = &'a Type>) -> Result<Type, (Type, Type)> {
    let mut common = Type::Unknown;
    for next in types.into_iter().filter(|it| **it != Type::Unknown) {
        let is_wider = is_implicit(&common, next) && !is_implicit(next, &common);
        if common == Type::Unknown || is_wider && !common.is_preferred() {
            common = next.clone();
        } else if !is_implicit(next, &common) {
            return Err((common, next.clone()));
        }
    }
    Ok(if common == Type::Unknown { Type::Text } else { common })
}

pub fn resolve(overloads: &[Overload], given: &[Type]) -> Result<Resolved, Unresolved> {
    let declared = |it: &Resolved, at: usize| {
        it.overload.parameters[at.min(it.overload.parameters.len() - 1)].clone()
    };
    let mut fitting = Vec::from_iter(overloads.iter().filter_map(|it| fit(it, given)));
    let is_operator = overloads.iter().all(|it| !it.name.starts_with(char::is_alphabetic));
    let exact = match given {
        [Type::Unknown, other] | [other, Type::Unknown] if is_operator => vec![other.clone(); 2],
        _ => given.to_vec(),
    };
    if let Some(found) = fitting.iter().find(|it| it.overload.parameters == exact) {
        return Ok(found.clone());
    }
    let known = || given.iter().enumerate().filter(|it| *it.1 != Type::Unknown);
    keep_best(&mut fitting, |it| known().filter(|(at, kind)| declared(it, *at) == **kind).count());
    keep_best(&mut fitting, |it| {
        let is_good = |(at, kind): &(usize, &Type)| {
            let declared = declared(it, *at);
            declared == **kind || declared.is_preferred() && declared.category() == kind.category()
        };
        known().filter(is_good).count()
    });
    let mut by_category = fitting.clone();
    for at in (0..given.len()).filter(|at| given[*at] == Type::Unknown) {
        keep_best(&mut by_category, |it| (declared(it, at).category() == 'S').into());
        let category = |it: &Resolved| declared(it, at).category();
        if by_category.windows(2).any(|it| category(&it[0]) != category(&it[1])) {
            by_category = fitting.clone();
            break;
        }
        keep_best(&mut by_category, |it| declared(it, at).is_preferred().into());
    }
    fitting = by_category;
    if let Some((_, first)) = known().next().filter(|first| known().all(|it| it.1 == first.1)) {
        let assumed = vec![first.clone(); given.len()];
        keep_best(&mut fitting, |it| fit(&it.overload, &assumed).is_some().into());
    }
    keep_best(&mut fitting, |it| (!it.overload.is("own")).into());
    match fitting.len() {
        0 => Err(Unresolved::NoneFits),
        1 => Ok(fitting.remove(0)),
        _ => Err(Unresolved::Ambiguous),
    }
}

fn keep_best(candidates: &mut Vec<Resolved>, score: impl Fn(&Resolved) -> usize) {
    let best = candidates.iter().map(&score).max();
    candidates.retain(|it| Some(score(it)) == best);
}

fn fit(overload: &Overload, given: &[Type]) -> Option<Resolved> {
    let parameters = &overload.parameters;
    if given.len() < overload.required || given.len() > parameters.len() && !overload.is_variadic {
        return None;
    }
    let pairs = || given.iter().zip(parameters.iter().chain(parameters.last().into_iter().cycle()));
    let elements = pairs().filter_map(|(given, declared)| match (declared, given) {
        (_, Type::Unknown) => None,
        (Type::AnyElement, _) => Some(Some(given)),
        (Type::AnyArray, _) => Some(given.element()),
        _ => None,
    });
    let element = common_type(elements.collect::<Option<Vec<_>>>()?).ok()?;
    let actual = |declared: &Type| match declared {
        Type::AnyElement => Some(element.clone()),
        Type::AnyArray => element.clone().array().ok(),
        other => Some(other.clone()),
    };
    let types = pairs().map(|(given, declared)| match (declared, given) {
        (Type::Any, Type::Unknown) if overload.name != "pg_typeof" => Some(Type::Text),
        // `||` must not turn an array into text implicitly; the query has to cast it.
        (Type::Any, Type::Array(_)) if overload.name == "||" => None,
        (Type::Any, _) => Some(given.clone()),
        _ => actual(declared).filter(|it| is_implicit(given, it)),
    });
    let returns = match &overload.returns {
        Type::Record(fields) => {
            let fields = fields.iter().map(|(name, kind)| Some((name.clone(), actual(kind)?)));
            Type::Record(fields.collect::<Option<_>>()?)
        }
        other => actual(other)?,
    };
    Some(Resolved { overload: overload.clone(), types: types.collect::<Option<_>>()?, returns })
}
