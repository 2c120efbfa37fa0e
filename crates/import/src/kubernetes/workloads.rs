//! The pods that a manifest would create.

use super::fields::{ClaimTemplate, Metadata, Spec, Status, objects};
use super::pod::Pod;

pub const KINDS: [&str; 5] = ["Deployment", "ReplicaSet", "StatefulSet", "Job", "CronJob"];

objects! {
    struct WorkloadSpec {
        replicas: Option<u32>,
        parallelism: Option<u32>,
        completions: Option<u32>,
        template: Template,
        volume_claim_templates: Vec<ClaimTemplate>,
        job_template: Option<JobTemplate>,
    }

    struct JobTemplate {
        spec: Box<WorkloadSpec>,
    }

    struct Template {
        metadata: Metadata,
        spec: Spec,
    }
}

/// One pod that stands for all those that would run at once.
pub fn pod(metadata: Metadata, mut spec: WorkloadSpec) -> Option<Pod> {
    if let Some(job) = spec.job_template {
        spec = *job.spec;
    }
    let count =
        spec.replicas.or(spec.parallelism).unwrap_or(1).min(spec.completions.unwrap_or(u32::MAX));
    let Template { metadata: of_pods, spec: mut pod_spec } = spec.template;
    // It is asked about as if it were let in.
    pod_spec.scheduling_gates.clear();
    let id = metadata.id();
    let metadata =
        Metadata { labels: of_pods.labels, annotations: of_pods.annotations, ..metadata };
    let mut pod = Pod::read(metadata, pod_spec, Status::default()).filter(|_| count > 0)?;
    let claims = spec.volume_claim_templates.into_iter();
    pod.constraints
        .claims
        .extend(claims.map(|claim| (format!("{}-{id}", claim.metadata.name), Some(claim.spec))));
    pod.replicas = Some(count);
    Some(pod)
}
