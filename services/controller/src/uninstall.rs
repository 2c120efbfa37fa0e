//! `--lift-gates`: leaves no pod waiting for a controller that has gone.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use kube::ResourceExt;
use kube::api::{
    Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
};
use schedpolicy_import::kubernetes::QUEUE;
use serde_json::json;

use crate::pods::{Failure, write};
use crate::watch::Kind;

/// Admission policies that were just deleted stay in force for a moment.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const MOST_PASSES: usize = 20;
const WRITES_AT_ONCE: usize = 8;
/// Each with the path to its pods' spec.
const WORKLOADS: [(&str, &str, &str); 6] = [
    ("apps", "Deployment", "/spec/template/spec"),
    ("apps", "ReplicaSet", "/spec/template/spec"),
    ("apps", "StatefulSet", "/spec/template/spec"),
    ("apps", "DaemonSet", "/spec/template/spec"),
    ("batch", "Job", "/spec/template/spec"),
    ("batch", "CronJob", "/spec/jobTemplate/spec/template/spec"),
];

pub async fn lift_gates(client: kube::Client) -> Result<()> {
    let (mut lifted, mut refusal) = (0, None);
    for _ in 0..MOST_PASSES {
        tokio::time::sleep(SETTLING_TIME).await;
        let pods = gated(&client, &Kind::Pod.resource(), "/spec").await?;
        let is_last = pods.is_empty();
        let outcomes =
            stream::iter(pods).map(|(namespace, name, _)| lift(&client, namespace, name));
        refusal = None;
        for outcome in outcomes.buffer_unordered(WRITES_AT_ONCE).collect::<Vec<_>>().await {
            match outcome {
                Ok(()) => lifted += 1,
                Err(Failure::Outdated) => {}
                Err(Failure::Refused(error)) => refusal = Some(error),
            }
        }
        if is_last {
            break;
        }
    }
    println!("Lifted the gate {QUEUE} from {lifted} pods.");
    let mut heading = Some(
        "These workloads still put it on new pods, which would wait for ever. Take it out of their templates:",
    );
    for (group, kind, path) in WORKLOADS {
        let workloads =
            gated(&client, &ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind)), path)
                .await?;
        // One that has an owner is changed through that.
        for (namespace, name, _) in
            workloads.into_iter().filter(|&(.., has_owner)| !has_owner || kind != "ReplicaSet")
        {
            heading.take().into_iter().for_each(|heading| println!("{heading}"));
            println!("  {kind} {namespace}/{name}");
        }
    }
    match refusal {
        Some(error) => bail!("some gates could not be lifted: {error}"),
        None => Ok(()),
    }
}

/// Namespace, name and whether it has an owner, of each object with our gate in the pod spec at `path`.
async fn gated(
    client: &kube::Client,
    resource: &ApiResource,
    path: &str,
) -> Result<Vec<(String, String, bool)>> {
    let (api, gates) = (
        Api::<DynamicObject>::all_with(client.clone(), resource),
        format!("{path}/schedulingGates"),
    );
    let (mut page, mut found) = (ListParams::default().limit(500), Vec::new());
    if resource.kind == "Pod" {
        page = page.fields("spec.nodeName=");
    }
    loop {
        let list = api.list(&page).await?;
        for object in list.items {
            let gates = object.data.pointer(&gates).and_then(|gates| gates.as_array());
            // A Job that is complete makes no more pods.
            let is_complete = object.data.pointer("/status/completionTime").is_some();
            if !is_complete && gates.into_iter().flatten().any(|gate| gate["name"] == QUEUE) {
                found.push((
                    object.namespace().unwrap_or_default(),
                    object.name_any(),
                    !object.owner_references().is_empty(),
                ));
            }
        }
        match list.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => page = page.continue_token(&token),
            None => return Ok(found),
        }
    }
}

/// Other gates stay.
async fn lift(client: &kube::Client, namespace: String, name: String) -> Result<(), Failure> {
    let pods =
        Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &Kind::Pod.resource());
    let patch = json!({"spec": {"schedulingGates": [{"$patch": "delete", "name": QUEUE}]}});
    write(pods.patch(&name, &PatchParams::default(), &Patch::Strategic(patch))).await.map(drop)
}
