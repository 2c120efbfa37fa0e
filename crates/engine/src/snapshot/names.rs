//! A request's resource names, and its amounts on their way in and out.

use std::collections::BTreeMap;

use schedpolicy_api as api;

use crate::devices::Misfit;
use crate::error::{Error, Path, Result, quoted};
use crate::resources::{CPU, Caps, MEMORY, ResourceId, Resources};
use crate::{Limit, Limits};

const STANDARD: [&str; 2] = [api::MEMORY, api::CPU];
const RESERVED: [&str; 4] = [api::MEMORY, "memory-mb", api::CPU, "vcores"];

pub struct ResourceNames<'a> {
    /// The valid extended names, sorted.
    extended: Vec<&'a str>,
    /// By resource id: whether it takes part in shares.
    pub shared: Vec<bool>,
    /// The resource that comes in devices, if anything names it.
    pub device: Option<ResourceId>,
    /// By `Misfit`: the subject of a refusal.
    pub misfits: [String; 3],
}

/// The extended names, with repeats.
pub fn in_cluster(cluster: &api::ClusterSnapshot) -> impl Iterator<Item = &str> {
    let totals = cluster.totals.iter().map(|totals| &totals.capacity);
    let nodes = cluster.nodes.iter().flat_map(|node| [&node.capacity, &node.allocated]);
    let applications =
        cluster.applications.iter().flat_map(|a| [&a.allocated, &a.master_allocated]);
    let queues = (cluster.queues.iter()).flat_map(|queue| {
        [&queue.guaranteed, &queue.sized_for, &queue.other_allocated, &queue.other_master_allocated]
    });
    let maxima = cluster.queues.iter().flat_map(|queue| {
        let of_users = queue.user_limits.iter().map(|limit| &limit.maximum);
        of_users.chain([&queue.maximum, &queue.master_maximum])
    });
    let running = cluster.containers.iter().flat_map(|c| &c.request).map(|c| &c.resources);
    in_resources(totals.chain(running).chain(nodes).chain(applications).chain(queues))
        .chain(maxima.flatten().flat_map(|caps| caps.extended.keys()).map(String::as_str))
}

pub fn in_candidates(candidates: &[api::Candidate]) -> impl Iterator<Item = &str> {
    in_resources(candidates.iter().map(|candidate| &candidate.resources))
}

fn in_resources<'a>(
    all: impl Iterator<Item = &'a Option<api::Resources>>,
) -> impl Iterator<Item = &'a str> {
    let maps =
        all.flatten().map(|resources| &resources.extended).filter(|extended| !extended.is_empty());
    maps.flat_map(BTreeMap::keys).map(String::as_str)
}

/// Sorted. It leaves out invalid names, which are refused with their path when they are looked up.
pub fn distinct<'a>(
    mentioned: impl Iterator<Item = &'a str>,
    limits: &Limits,
) -> Result<Vec<&'a str>> {
    let mut names = Vec::new();
    for name in mentioned {
        if let Err(index) = names.binary_search(&name)
            && check_extended(name).is_ok()
        {
            names.insert(index, name);
        }
        limits.check(Limit::ResourceNames, names.len(), "extended")?;
    }
    Ok(names)
}

impl<'a> ResourceNames<'a> {
    pub fn new(mentioned: impl Iterator<Item = &'a str>, limits: &Limits) -> Result<Self> {
        let extended = distinct(mentioned, limits)?;
        let shared = vec![true; STANDARD.len() + extended.len()];
        Ok(Self { shared, extended, device: None, misfits: Default::default() })
    }

    pub fn unshare(&mut self, names: &[String]) -> Result<()> {
        for (index, name) in names.iter().enumerate() {
            check_extended(name).at("unshared_resources", index)?;
            if let Ok(id) = self.id(name) {
                self.shared[id as usize] = false;
            }
        }
        Ok(())
    }

    pub fn set_device_resource(&mut self, name: &str) -> Result<()> {
        if !name.is_empty() {
            check_extended(name)?;
            self.device = self.id(name).ok();
            self.misfits = Misfit::WORDS.map(|words| format!("{name} {words}"));
        }
        Ok(())
    }

    pub fn device_amount(&self, resources: &Resources) -> u64 {
        self.device.map_or(0, |id| resources.get(id))
    }

    pub fn count(&self) -> usize {
        self.shared.len()
    }

    pub fn name(&self, id: ResourceId) -> &'a str {
        STANDARD.get(id as usize).unwrap_or_else(|| &self.extended[id as usize - STANDARD.len()])
    }

    pub fn id(&self, extended_name: &str) -> Result<ResourceId> {
        match self.extended.binary_search(&extended_name) {
            Ok(index) => Ok((STANDARD.len() + index) as ResourceId),
            Err(_) => check_extended(extended_name).and(Err(Error::invalid("", "is unknown"))),
        }
    }

    #[inline(always)]
    pub fn read(&self, field: &str, message: &Option<api::Resources>) -> Result<Resources> {
        let mut resources = Resources::default();
        if let Some(api::Resources { memory_bytes, cpu_millis, extended }) = message {
            self.each_amount(Some(*memory_bytes), Some(*cpu_millis), extended, |id, amount| {
                if amount > 0 {
                    resources.set(id, amount);
                }
            })
            .under(field)?;
        }
        Ok(resources)
    }

    /// Unlike elsewhere, a zero counts.
    pub fn read_caps(&self, field: &str, message: &Option<api::ResourceCaps>) -> Result<Caps> {
        let mut caps = Caps::default();
        if let Some(api::ResourceCaps { memory_bytes, cpu_millis, extended }) = message {
            self.each_amount(*memory_bytes, *cpu_millis, extended, |id, cap| {
                caps.0.push((id, cap))
            })
            .under(field)?;
        }
        Ok(caps)
    }

    #[inline(always)]
    fn each_amount(
        &self,
        memory: Option<i64>,
        cpu: Option<i64>,
        extended: &BTreeMap<String, i64>,
        mut take: impl FnMut(ResourceId, u64),
    ) -> Result<()> {
        if let Some(memory) = memory {
            take(MEMORY, non_negative(memory).under("memory_bytes")?);
        }
        if let Some(cpu) = cpu {
            take(CPU, non_negative(cpu).under("cpu_millis")?);
        }
        for (name, &amount) in extended {
            let path = |error: Error| error.under(format_args!("extended[{}]", quoted(name)));
            take(self.id(name).map_err(path)?, non_negative(amount).map_err(path)?);
        }
        Ok(())
    }

    /// An amount past the API's int64 is reported as the largest one.
    pub fn write(&self, resources: &Resources) -> api::Resources {
        let clamp = |amount| i64::try_from(amount).unwrap_or(i64::MAX);
        resources.iter().map(|(id, amount)| (self.name(id), clamp(amount))).collect()
    }
}

pub fn non_negative(amount: i64) -> Result<u64> {
    u64::try_from(amount).map_err(|_| Error::invalid("", format!("{amount} is negative")))
}

fn check_extended(name: &str) -> Result<()> {
    if name.is_empty() {
        Err(Error::invalid("", "a resource's name must not be empty"))
    } else if RESERVED.contains(&name) {
        let problem = "is not an extended resource: memory and cpu have their own fields";
        Err(Error::invalid("", format_args!("{name:?} {problem}")))
    } else {
        Ok(())
    }
}
