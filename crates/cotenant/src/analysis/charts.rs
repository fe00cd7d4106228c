//! The page's treemaps and its timeline, as plain boxes.

use cotenant_insight::report::{ExpiryBin, Group, Storm};
use cotenant_insight::text::{count, percent, plural, share, size, time};

use super::html::escape;

const MOST_TILES: usize = 80;
/// The shape that tiles are made square in. The page stretches it to its width.
const CANVAS: Rect = Rect { x: 0.0, y: 0.0, width: 250.0, height: 100.0 };

#[derive(Clone, Copy, Debug)]
struct Rect {
    x: f64,
    y: f64,
    width: f64,
    height: f64,
}

/// Tiles `space` in proportion to `weights`, which are positive. Strips run along the shorter
/// side, and take one more tile for as long as that makes theirs squarer (Bruls and others, 2000).
fn squarify(mut weights: &[f64], mut space: Rect) -> Vec<Rect> {
    let mut tiles = Vec::new();
    while !weights.is_empty() {
        let (total, is_wide) = (weights.iter().sum::<f64>(), space.width >= space.height);
        let (long, short) =
            if is_wide { (space.width, space.height) } else { (space.height, space.width) };
        let measure = |strip: &[f64]| {
            let sum: f64 = strip.iter().sum();
            (
                long * sum / total,
                strip.iter().map(|weight| short * weight / sum).collect::<Vec<_>>(),
            )
        };
        let worst_ratio = |tiles: usize| {
            let (thickness, lengths) = measure(&weights[..tiles]);
            lengths
                .iter()
                .map(|length| (length / thickness).max(thickness / length))
                .fold(0.0, f64::max)
        };
        let taken = (1..weights.len()).find(|&tiles| worst_ratio(tiles + 1) > worst_ratio(tiles));
        let (strip, rest) = weights.split_at(taken.unwrap_or(weights.len()));
        let ((thickness, lengths), mut at) = (measure(strip), 0.0);
        for length in lengths {
            tiles.push(match is_wide {
                true => Rect { y: space.y + at, width: thickness, height: length, ..space },
                false => Rect { x: space.x + at, width: length, height: thickness, ..space },
            });
            at += length;
        }
        space = match is_wide {
            true => Rect { x: space.x + thickness, width: space.width - thickness, ..space },
            false => Rect { y: space.y + thickness, height: space.height - thickness, ..space },
        };
        weights = rest;
    }
    tiles
}

pub fn treemap(groups: &[Group]) -> String {
    let sizes = |group: &Group| (group.tally.bytes, group.tally.without_ttl_bytes);
    let (shown, rest) = groups.split_at(groups.len().min(MOST_TILES));
    let rest_sizes = rest
        .iter()
        .map(sizes)
        .fold((0u64, 0u64), |sum, own| (sum.0.saturating_add(own.0), sum.1.saturating_add(own.1)));
    let mut items: Vec<_> = shown.iter().map(|group| (escape(&group.name), sizes(group))).collect();
    items.push((format!("{} more", count(rest.len() as u64)), rest_sizes));
    items.retain(|(_, (bytes, _))| *bytes > 0);
    if items.is_empty() {
        return String::new();
    }
    let weights: Vec<f64> = items.iter().map(|(_, (bytes, _))| *bytes as f64).collect();
    let tiles = items.iter().zip(squarify(&weights, CANVAS)).map(|((name, (bytes, permanent)), tile)| {
        let (size, permanent) = (size(*bytes), percent(share(*permanent, *bytes)));
        let [left, width] = [tile.x, tile.width].map(|length| 100.0 * length / CANVAS.width);
        let [top, height] = [tile.y, tile.height].map(|length| 100.0 * length / CANVAS.height);
        format!(
            "<div style=\"left:{left:.3}%;top:{top:.3}%;width:{width:.3}%;height:{height:.3}%;--permanent:{permanent}\" \
             title=\"{name}: {size}, {permanent} without TTL\"><span><b>{name}</b>{size}</span></div>\n"
        )
    });
    format!(
        "<figure><div class=treemap>\n{}</div><figcaption>Area is memory. Blue expires; brown has no TTL.</figcaption></figure>\n",
        tiles.collect::<String>()
    )
}

pub fn timeline(bins: &[ExpiryBin], storms: &[Storm]) -> String {
    let Some(most) = bins.iter().map(|bin| bin.keys).max() else { return String::new() };
    let bars = bins.iter().map(|bin| {
        let has_storm = storms.iter().any(|storm| (bin.from_ms..bin.to_ms).contains(&storm.at_ms));
        format!(
            "<div{} style=\"height:{:.1}%\" title=\"{} to {}: {}, {}\"></div>\n",
            if has_storm { " class=storm" } else { "" },
            (100.0 * share(bin.keys, most)).max(if bin.keys > 0 { 1.0 } else { 0.0 }),
            time(bin.from_ms),
            time(bin.to_ms),
            plural(bin.keys, "key"),
            size(bin.bytes),
        )
    });
    let ticks = [bins[0].from_ms, bins[bins.len() / 2].from_ms, bins[bins.len() - 1].to_ms];
    format!(
        "<figure><div class=timeline>\n{}</div><div class=axis>{}</div><figcaption>Keys by the time they expire, \
         on a logarithmic axis. The tallest bar is {}; a red one holds a storm.</figcaption></figure>\n",
        bars.collect::<String>(),
        ticks.map(|at_ms| format!("<span>{}</span>", time(at_ms))).concat(),
        plural(most, "key"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_have_their_share_of_the_area_and_do_not_overlap() {
        let weights: Vec<f64> = (1..=60).map(|rank| 1.0 / f64::from(rank)).collect();
        let (tiles, total) = (squarify(&weights, CANVAS), weights.iter().sum::<f64>());
        for (index, (a, weight)) in tiles.iter().zip(&weights).enumerate() {
            assert!((a.width * a.height / 25_000.0 - weight / total).abs() < 1e-9);
            assert!((0.3..3.0).contains(&(a.width / a.height)), "{a:?}");
            assert!(a.x + a.width < CANVAS.width + 1e-9 && a.y + a.height < CANVAS.height + 1e-9);
            let is_after = |b: &Rect| b.x > a.x + a.width - 1e-9 || b.y > a.y + a.height - 1e-9;
            assert!(tiles[index + 1..].iter().all(is_after));
        }
    }
}
