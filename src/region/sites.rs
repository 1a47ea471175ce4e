//! Where regions go and what shape they take. A run leans toward the shapes that have lately gained most.

use std::ops::RangeInclusive;

use rand::prelude::*;

use super::{Layout, Shape, Site};
use crate::problem::Cost;
use crate::random::{Random, log_uniform};

/// The share of segments among mixed regions.
const SEGMENTS: f64 = 0.03;
/// How many regions the odds look back on, or one wave if that has more.
const MEMORY: f64 = 1000.0;

/// The shapes that a reconstruction uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Regions {
    /// Windows, and some segments
    #[default]
    Mixed,
    /// Edges that lie close together in the plane
    Windows,
    /// Consecutive edges of a tour, or stretches of neighbouring routes
    Segments,
    /// Windows that each keep to one route, so that routes exchange nothing
    Inside,
}

/// The distribution that sites are drawn from. Training uses it as it starts out.
#[derive(Clone, Debug)]
pub struct Sites {
    regions: Regions,
    paths: Dial,
    reach: Dial,
    routes: Dial,
}

/// One setting of a site, in bands whose odds follow their gain for each path.
#[derive(Clone, Debug)]
struct Dial(Vec<Band>);

#[derive(Clone, Debug)]
struct Band {
    /// Values are log-uniform in `low..high`.
    low: f64,
    high: f64,
    prior: f64,
    gain: f64,
    paths: f64,
}

impl Dial {
    fn new(bounds: &[f64], priors: &[f64]) -> Self {
        Self(
            bounds
                .array_windows()
                .zip(priors)
                .map(|(&[low, high], &prior)| Band { low, high, prior, gain: 0.0, paths: 0.0 })
                .collect(),
        )
    }

    fn draw(&self, random: &mut Random) -> f64 {
        let (gain, paths) =
            self.0.iter().fold((0.0, 0.0), |sum, band| (sum.0 + band.gain, sum.1 + band.paths));
        // A band with little history counts as average, and none is ever given up.
        let merit = |band: &Band| {
            if gain > 0.0 { (band.gain / gain + 0.03) / (band.paths / paths + 0.03) } else { 1.0 }
        };
        let band = self
            .0
            .choose_weighted(random, |band| band.prior * (0.15 + merit(band).powi(2)))
            .expect("odds are positive");
        log_uniform(random, band.low, band.high)
    }

    fn record(&mut self, value: f64, paths: usize, gain: Cost) {
        let index = self.0.iter().rposition(|band| band.low <= value).unwrap_or(0);
        self.0[index].gain += gain.max(0) as f64;
        self.0[index].paths += paths as f64;
    }

    fn fade(&mut self, kept: f64) {
        self.0.iter_mut().for_each(|band| (band.gain, band.paths) = (band.gain * kept, band.paths * kept));
    }
}

impl Sites {
    pub fn new(regions: Regions, paths: RangeInclusive<usize>, has_routes: bool) -> Self {
        let (low, high) = (*paths.start() as f64, *paths.end() as f64 + 0.999);
        let thirds = [0.0, 1.0, 2.0, 3.0].map(|third| low * (high / low).powf(third / 3.0));
        let (reach, routes) = match (has_routes, regions) {
            (false, _) => {
                (Dial::new(&[1.2, 1.7, 3.0, 30.0], &[0.35, 0.45, 0.2]), Dial::new(&[1.0, 1.0], &[1.0]))
            }
            (true, Regions::Inside) => (Dial::new(&[1.0, 3.0], &[1.0]), Dial::new(&[1.0, 1.0], &[1.0])),
            (true, _) => (
                Dial::new(&[1.0, 1.2, 2.0, 5.0], &[0.55, 0.3, 0.15]),
                Dial::new(&[1.0, 2.0, 4.0, 8.0, 32.0], &[0.1, 0.35, 0.35, 0.2]),
            ),
        };
        Self { regions, paths: Dial::new(&thirds, &[1.0; 3]), reach, routes }
    }

    /// A site at `position` of the layout's visits.
    pub fn draw(&self, layout: &dyn Layout, position: usize, random: &mut Random) -> Site {
        let (node, paths) = (layout.visits()[position], self.paths.draw(random).round() as usize);
        let shape = match self.regions {
            Regions::Segments => Shape::Segment,
            Regions::Mixed if random.random_bool(SEGMENTS) => Shape::Segment,
            _ => Shape::Window { reach: self.reach.draw(random), routes: self.routes.draw(random) as usize },
        };
        let most = if matches!(shape, Shape::Window { routes: 1, .. }) {
            layout.route_size(node)
        } else {
            layout.visits().len()
        };
        Site { node, paths: paths.min(most), shape }
    }

    /// One iteration's sites: spread along the solution, with as many paths in all as it has visits.
    pub fn sweep(&self, layout: &dyn Layout, random: &mut Random) -> Vec<Site> {
        let visits = layout.visits().len();
        let (offset, mut sites, mut spent) = (random.random_range(0..visits), Vec::new(), 0);
        while spent < visits {
            let mut site = self.draw(layout, (offset + spent) % visits, random);
            site.paths = site.paths.min(visits - spent);
            spent += site.paths;
            sites.push(site);
        }
        sites
    }

    /// Takes note of what each site of a wave gained.
    pub fn learn(&mut self, sites: &[Site], gains: &[Cost]) {
        let kept = (-(sites.len() as f64) / MEMORY).exp();
        [&mut self.paths, &mut self.reach, &mut self.routes].into_iter().for_each(|dial| dial.fade(kept));
        for (site, &gain) in sites.iter().zip(gains) {
            self.paths.record(site.paths as f64, site.paths, gain);
            if let Shape::Window { reach, routes } = site.shape {
                self.reach.record(reach, site.paths, gain);
                self.routes.record(routes as f64, site.paths, gain);
            }
        }
    }
}
