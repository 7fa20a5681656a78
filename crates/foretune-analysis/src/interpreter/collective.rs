//! The results of shuffles, votes and reductions within a warp.

use std::array::from_fn;

use super::arithmetic::compute;
use super::lanes::{Lanes, Mask, lanes_in, mask_of};
use crate::counts::WARP_THREADS;
use crate::program::{Collective, Type};

/// Returns an instruction's result, and the predicate that a shuffle sets where its source lane is in range.
pub(super) fn exchange(
    collective: Collective,
    value_type: Type,
    active: Mask,
    source: impl Fn(usize) -> Lanes,
) -> [Lanes; 2] {
    let values = source(0);
    let members = || source(1).map(|members| members as Mask & active);
    let votes = mask_of(&values);
    let result = match collective {
        Collective::ShuffleUp | Collective::ShuffleDown | Collective::ShuffleButterfly | Collective::ShuffleIndexed => {
            let [distances, limits] = [1, 2].map(source);
            let origins: [_; WARP_THREADS] = from_fn(|lane| origin(collective, lane, distances[lane], limits[lane]));
            return [
                from_fn(|lane| values[origins[lane].unwrap_or(lane)]),
                origins.map(|origin| origin.is_some().into()),
            ];
        }
        Collective::All => members().map(|members| (votes & members == members).into()),
        Collective::Any => members().map(|members| (votes & members != 0).into()),
        Collective::Uniform => members().map(|members| [0, members].contains(&(votes & members)).into()),
        Collective::Ballot => members().map(|members| (votes & members).into()),
        Collective::ActiveMask => [active.into(); WARP_THREADS],
        Collective::Match => {
            let members = members();
            from_fn(|lane| {
                let is_equal = |other: &usize| (values[*other] ^ values[lane]) & value_type.mask() == 0;
                lanes_in(members[lane]).filter(is_equal).map(|other| 1 << other).sum()
            })
        }
        Collective::Reduce(arithmetic) => {
            let broadcasts = lanes_in(active).map(|lane| [values[lane]; WARP_THREADS]);
            let combine =
                |total, next| compute(arithmetic, value_type, |position| if position == 0 { total } else { next });
            broadcasts.reduce(combine).unwrap_or(values)
        }
    };
    [result, [1; WARP_THREADS]]
}

/// The lane that a shuffle reads, unless it lies outside the reader's segment. `limit` packs the segment's mask and its
/// last lane, as the PTX manual defines them.
fn origin(shuffle: Collective, lane: usize, distance: u64, limit: u64) -> Option<usize> {
    let distance = distance as usize & 31;
    let segment_mask = (limit >> 8) as usize & 31;
    let first = lane & segment_mask;
    let last = first | (limit as usize & 31 & !segment_mask);
    match shuffle {
        Collective::ShuffleUp => lane.checked_sub(distance).filter(|origin| *origin >= last),
        Collective::ShuffleDown => Some(lane + distance).filter(|origin| *origin <= last),
        Collective::ShuffleButterfly => Some(lane ^ distance).filter(|origin| *origin <= last),
        _ => Some(first | (distance & !segment_mask)).filter(|origin| *origin <= last),
    }
}
