//! Our own record of every device, on which each policy's answers are replayed.

use crate::openb::{Machine, Pod};

#[derive(Clone)]
pub struct Free<'a> {
    pub machine: &'a Machine,
    pub cpu: i64,
    pub memory: i64,
    pub gpus: Vec<i64>,
}

/// A node, and its devices.
pub type Place = (usize, Vec<u32>);

impl<'a> Free<'a> {
    pub fn empty(machine: &'a Machine) -> Self {
        Self { machine, cpu: machine.cpu, memory: machine.memory, gpus: vec![1000; machine.gpus] }
    }

    pub fn gpu(&self) -> i64 {
        self.gpus.iter().sum()
    }

    /// The devices with room for the pod's part of each. None if the pod does not fit.
    pub fn devices_for(&self, pod: &Pod) -> Option<impl Iterator<Item = u32> + Clone> {
        let each = pod.gpu.min(1000);
        let devices =
            (0..).zip(&self.gpus).filter(move |&(_, &free)| free >= each).map(|(device, _)| device);
        let is_model = pod.models.is_empty() || pod.models.contains(&self.machine.model);
        let has_room = pod.cpu <= self.cpu && pod.memory <= self.memory;
        (has_room && is_model && devices.clone().count() as i64 * 1000 >= pod.gpu)
            .then_some(devices)
    }

    /// Panics if the pod could not run there.
    pub fn start(&mut self, pod: &Pod, devices: &[u32]) {
        assert!(self.devices_for(pod).is_some(), "a grant does not fit its node");
        assert_eq!(devices.len() as i64, (pod.gpu + 999) / 1000, "a grant has the wrong devices");
        self.change(pod, devices, -1);
        assert!(self.gpus.iter().all(|&free| free >= 0), "a grant overfills a device");
    }

    pub fn stop(&mut self, pod: &Pod, devices: &[u32]) {
        self.change(pod, devices, 1);
    }

    fn change(&mut self, pod: &Pod, devices: &[u32], sign: i64) {
        self.cpu += sign * pod.cpu;
        self.memory += sign * pod.memory;
        devices.iter().for_each(|&device| self.gpus[device as usize] += sign * pod.gpu.min(1000));
    }
}
