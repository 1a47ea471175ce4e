//! One wave: extracting many regions from a snapshot of the solutions, decoding them, and splitting the answers.

use std::cmp::Reverse;

use rayon::prelude::*;

use crate::Result;
use crate::cluster::Cluster;
use crate::policy::{Decoder, Planes};
use crate::problem::{Cost, Instance};
use crate::random::{Random, stream};
use crate::region::{Layout, Order, Proposal, Region, Site};
use crate::stop::Stop;

/// The sites of one instance.
pub struct Wave<'a> {
    pub instance: &'a Instance,
    pub layout: &'a dyn Layout,
    pub sites: &'a [Site],
    pub seed: u64,
}

pub struct WaveResult {
    /// For each site.
    proposals: Vec<Option<Proposal>>,
    pub decode_steps: usize,
}

pub struct WaveRunner<'a> {
    pub policy: &'a dyn Decoder,
    /// One for each wave.
    pub planes: Planes<'a>,
    pub stop: &'a Stop,
    /// Each rank takes a share of the sites.
    pub cluster: Cluster,
}

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
struct SiteIndex {
    wave: usize,
    site: usize,
}

/// What came of one site.
#[derive(serde::Serialize, serde::Deserialize)]
struct SiteResult {
    index: SiteIndex,
    decode_steps: usize,
    proposal: Option<Proposal>,
}

impl WaveResult {
    /// Applies the proposals in the sites' order, and returns each site's gain.
    pub fn merge(self, layout: &mut dyn Layout) -> Vec<Cost> {
        let gains = self
            .proposals
            .into_iter()
            .map(|proposal| proposal.map_or(0, |proposal| proposal.apply(layout)))
            .collect();
        layout.settle();
        gains
    }
}

impl WaveRunner<'_> {
    /// All batches are begun before any is awaited, so a GPU decodes while the host extracts and splits.
    /// A site's random numbers depend only on its wave's seed, `rng_path` and its index.
    pub fn compute_proposals(
        &self,
        waves: &[Wave],
        temperature: f64,
        rng_path: &[u64],
    ) -> Result<Vec<WaveResult>> {
        let extract_region = |&index: &SiteIndex| {
            let Wave { layout, sites, seed, .. } = waves[index.wave];
            let mut rng = stream(seed, &[rng_path, &[index.site as u64]].concat());
            let region = sites[index.site].carve(self.planes.planes[index.wave], layout, &mut rng)?;
            Some((Region { plane_index: index.wave, ..region }, (index, rng)))
        };
        let split_answer = |(region, order, (index, mut rng)): (Region, Order, (SiteIndex, Random))| {
            let Wave { instance, layout, .. } = waves[index.wave];
            let proposal = Proposal::new(instance, layout, &region, &order, temperature, &mut rng);
            SiteResult { index, decode_steps: order.len(), proposal }
        };

        let batches = self.divide_into_batches(waves);
        let mut pending_batches = Vec::new();
        for batch in &batches {
            let (regions, origins): (Vec<_>, Vec<_>) = batch.par_iter().filter_map(extract_region).unzip();
            pending_batches.push((
                self.policy.begin(&self.planes, &regions, batches.len(), self.stop)?,
                regions,
                origins,
            ));
        }
        let mut site_results = Vec::new();
        for (pending, regions, origins) in pending_batches {
            let orders = pending(&regions)?;
            site_results.par_extend((regions, orders, origins).into_par_iter().map(split_answer));
        }

        let create_result = |wave: &Wave| WaveResult {
            proposals: wave.sites.iter().map(|_| None).collect(),
            decode_steps: 0,
        };
        let mut results: Vec<_> = waves.iter().map(create_result).collect();
        for SiteResult { index, decode_steps, proposal } in
            self.cluster.gather(site_results).into_iter().flatten()
        {
            results[index.wave].proposals[index.site] = proposal;
            results[index.wave].decode_steps += decode_steps;
        }
        Ok(results)
    }

    /// This rank's sites, in batches of about equal steps. The longest rollouts come first, since they end last.
    fn divide_into_batches(&self, waves: &[Wave]) -> Vec<Vec<SiteIndex>> {
        let count_steps = |index: &SiteIndex| waves[index.wave].sites[index.site].paths;
        let get_share = |wave: usize| {
            self.cluster.share(waves[wave].sites.len()).into_iter().map(move |site| SiteIndex { wave, site })
        };
        let mut indices: Vec<_> = (0..waves.len()).flat_map(get_share).collect();
        let mut batches = vec![Vec::new(); self.policy.get_batch_count(indices.len())];
        if batches.len() == 1 {
            return vec![indices];
        }
        indices.sort_by_key(|index| Reverse(count_steps(index)));
        let batch_steps = indices.iter().map(count_steps).sum::<usize>().div_ceil(batches.len());
        let mut assigned_steps = 0;
        for index in indices {
            batches[assigned_steps / batch_steps].push(index);
            assigned_steps += count_steps(&index);
        }
        batches
    }
}
