use super::aggregates::COUNT;
use crate::definition::Definition;
use crate::numeric::Numeric;
use crate::order::{compare, key};
use crate::{Body, Call, Fold, Result, Type, Value};

pub(super) const ALL: &[Definition] = &[
    Definition(
        "variance var_samp var_pop stddev stddev_samp stddev_pop(T) numeric; T: int2 int4 int8 numeric",
        Body::Aggregate(EXACT_MOMENTS),
    ),
    Definition(
        "variance var_samp var_pop stddev stddev_samp stddev_pop(T) float8; T: float4 float8",
        Body::Aggregate(MOMENTS),
    ),
    Definition(
        "corr covar_pop covar_samp regr_slope regr_intercept regr_r2 regr_avgx regr_avgy regr_sxx regr_syy regr_sxy(float8, float8) float8",
        Body::Aggregate(MOMENTS),
    ),
    Definition("regr_count(float8, float8) int8", Body::Aggregate(COUNT)),
    Definition("percentile_cont(float8, T) T, within; T: float8 interval", Body::Aggregate(RANKED)),
    Definition(
        "percentile_cont(float8[], T) T[], within; T: float8 interval",
        Body::Aggregate(RANKED),
    ),
    Definition("percentile_disc(float8, anyelement) anyelement, within", Body::Aggregate(RANKED)),
    Definition("percentile_disc(float8[], anyelement) anyarray, within", Body::Aggregate(RANKED)),
    Definition("mode(anyelement) anyelement, within", Body::Aggregate(RANKED)),
];

/// Accumulates the count, the sum and the sum of squares, exactly, as `numeric`.
const EXACT_MOMENTS: Fold = Fold {
    add: |call, state, row| {
        let number = row[0].numeric();
        let alone = Value::list([Value::Int(1), row[0].owned(), number.multiply(&number).into()]);
        if state.is_null() {
            *state = alone;
            return Ok(());
        }
        (EXACT_MOMENTS.merge)(call, state, &alone)
    },
    merge: |_, state, other| {
        let pairs = state.items().iter().zip(other.items());
        *state = Value::list(pairs.map(|(a, b)| a.numeric().add(&b.numeric())));
        Ok(())
    },
    finish: |call, state| {
        let [count, sum, squares] = [0, 1, 2].map(|at| state.items()[at].numeric());
        let degrees = count.subtract(&i64::from(!call.name.ends_with("_pop")).into());
        let spread = count.multiply(&squares).subtract(&sum.multiply(&sum));
        if degrees.sign() == 0.0 || spread.sign() == 0.0 {
            return Ok((degrees.sign() != 0.0).then(|| Numeric::from(0)).into());
        }
        let variance = spread.divide(&count.multiply(&degrees))?;
        let scale = variance.scale().filter(|_| call.name.starts_with("stddev"));
        Ok(scale.map_or(Ok(variance.clone()), |scale| variance.sqrt_to(scale))?.into())
    },
};

/// Unpacks the state: the count, the sums of x and y, and the sums of the products xx, yy and xy of
/// their deviations. They are updated by Youngs and Cramer's method, which limits rounding error.
fn moments(state: &Value) -> [f64; 6] {
    std::array::from_fn(|at| if state.is_null() { 0.0 } else { state.items()[at].float() })
}

const MOMENTS: Fold = Fold {
    add: |_, state, row| {
        let (y, x, [before, sx, sy, xx, yy, xy]) =
            (row[0].float(), row[row.len() - 1].float(), moments(state));
        let (n, sx, sy) = (before + 1.0, sx + x, sy + y);
        let (dx, dy, pairs) = (x * n - sx, y * n - sy, (n * before).max(1.0));
        let share =
            |product: f64| if row.len() == 1 { product / pairs } else { product * (1.0 / pairs) };
        let next = [n, sx, sy, xx + share(dx * dx), yy + share(dy * dy), xy + share(dx * dy)];
        if next.iter().any(|it| it.is_infinite())
            && (x + y + moments(state).iter().sum::<f64>()).is_finite()
        {
            bail!("22003", "value out of range: overflow");
        }
        state.items_mut().splice(.., next.map(Value::Float));
        Ok(())
    },
    merge: |_, state, other| {
        let (a, b) = (moments(state), moments(other));
        let (dx, dy) = (a[1] / a[0] - b[1] / b[0], a[2] / a[0] - b[2] / b[0]);
        let between =
            [0.0, 0.0, 0.0, dx * dx, dy * dy, dx * dy].map(|it| it * a[0] * b[0] / (a[0] + b[0]));
        *state = Value::list((0..6).map(|at| a[at] + b[at] + between[at]));
        Ok(())
    },
    finish: |call, state| {
        let [n, sx, sy, xx, yy, xy] = moments(state);
        let ratio = |a: f64, b: f64| (b != 0.0).then(|| a / b);
        Ok(Value::from(match call.name {
            "variance" | "var_samp" => ratio(xx, n - 1.0),
            "var_pop" => ratio(xx, n),
            "stddev" | "stddev_samp" => ratio(xx, n - 1.0).map(f64::sqrt),
            "stddev_pop" => ratio(xx, n).map(f64::sqrt),
            "covar_samp" => ratio(xy, n - 1.0),
            "covar_pop" => ratio(xy, n),
            "corr" => (xx != 0.0 && yy != 0.0).then(|| xy / (xx * yy).sqrt()),
            "regr_slope" => ratio(xy, xx),
            "regr_intercept" => ratio(sx * xy, xx).map(|it| (sy - it) / n),
            "regr_r2" => (xx != 0.0).then(|| if yy == 0.0 { 1.0 } else { xy * xy / (xx * yy) }),
            "regr_avgx" => ratio(sx, n),
            "regr_avgy" => ratio(sy, n),
            "regr_sxx" => Some(xx),
            "regr_syy" => Some(yy),
            _ => Some(xy),
        }))
    },
};

/// Computes percentiles and `mode`. An input row ends with its value and whether the order ascends.
/// The state is the whole first row, followed by every row's value.
const RANKED: Fold = Fold {
    add: |_, state, row| {
        let head = state.is_null().then(|| Value::list(row));
        state.items_mut().extend(head.into_iter().chain([row[row.len() - 2].owned()]));
        Ok(())
    },
    merge: |_, state, other| {
        state.items_mut().extend_from_slice(&other.items()[1..]);
        Ok(())
    },
    finish: |call, state| {
        let (head, kind) = (state.items()[0].items(), &call.types[call.types.len() - 2]);
        let mut values = Vec::from_iter(&state.items()[1..]);
        match values[0] {
            Value::Int(_) | Value::Float(_) => values.sort_unstable_by(|a, b| compare(a, b, kind)),
            _ => values.sort_by_cached_key(|it| key(it, kind)),
        }
        if !head[head.len() - 1].is_true() {
            values.reverse();
        }
        match &head[0] {
            _ if call.name == "mode" => {
                let runs = values.chunk_by(|a, b| compare(a, b, kind).is_eq());
                Ok(runs.rev().max_by_key(|it| it.len()).map(|it| it[0]).into())
            }
            Value::List(fractions) => {
                let all = fractions.iter().map(|it| percentile(call, &values, it, kind));
                Ok(Value::list(all.collect::<Result<Vec<_>>>()?))
            }
            fraction => percentile(call, &values, fraction, kind),
        }
    },
};

fn percentile(
    call: &Call,
    sorted: &[&Value],
    fraction: &Value,
    kind: &Type,
) -> Result<Value<'static>> {
    let Value::Float(fraction) = *fraction else { return Ok(Value::Null) };
    if !(0.0..=1.0).contains(&fraction) {
        bail!("22003", "percentile value {fraction} is not between 0 and 1");
    }
    if call.name == "percentile_disc" {
        return Ok(sorted[((fraction * sorted.len() as f64).ceil() as usize).max(1) - 1].owned());
    }
    let place = fraction * (sorted.len() - 1) as f64;
    let (low, high, part) = (sorted[place as usize], sorted[place.ceil() as usize], place.fract());
    Ok(match kind {
        _ if part == 0.0 => low.owned(),
        Type::Interval => {
            let gap = high.interval().add(low.interval().negate()?)?;
            gap.scale(|it| it * part)?.add(low.interval())?.into()
        }
        _ => (low.float() + part * (high.float() - low.float())).into(),
    })
}
