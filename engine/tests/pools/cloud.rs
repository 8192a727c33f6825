//! The machines and their driver, and the invariants that are judged by them.

use drover_engine::Time;
use drover_engine::estate::{Cause, Life};
use drover_engine::operation::{Answer, MachineEffect};

use crate::Sim;

/// A machine with it never enrolls.
pub const BAD_IMAGE: u64 = 99;
const BOOT: i64 = 30_000;

/// Each is cured by one step of a repair, and by all harsher ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kubelet,
    Kernel,
    Frozen,
    Hardware,
}

#[derive(Debug, Default)]
pub struct Machine {
    /// `None` if Drover did not make it.
    pub image: Option<u64>,
    /// `None` while it is off.
    pub booted: Option<Time>,
    pub boots: u32,
    pub is_up: bool,
    pub fault: Option<Fault>,
    pub last_not_ready: Time,
    pub has_worked: bool,
    pub was_ill: bool,
    pub has_pods: bool,
    pub has_volume: bool,
    pub attached: usize,
    pub is_out_of_service: bool,
}

impl Machine {
    pub fn foreign() -> Machine {
        Machine { booted: Some(Time(-BOOT)), ..Machine::default() }
    }

    pub fn has_agent(&self) -> bool {
        self.is_up && self.fault < Some(Fault::Frozen) && self.image != Some(BAD_IMAGE)
    }

    pub fn is_ready(&self) -> bool {
        self.has_agent() && self.fault.is_none()
    }

    fn boot(&mut self, cured: Fault, now: Time) {
        (self.booted, self.is_up) = (Some(now), false);
        self.boots += 1;
        self.fault.take_if(|it| *it <= cured);
    }
}

impl Sim {
    pub fn run_cloud(&mut self) {
        for (name, machine) in &mut self.cloud {
            machine.is_up = machine.booted.is_some_and(|it| self.now.0 >= it.0 + BOOT);
            if !machine.is_ready() {
                machine.last_not_ready = self.now;
            }
            if machine.has_agent() && self.coordinator.is_some() && !self.is_cut_off {
                self.store.enroll(name);
            }
            let Some(node) = self.store.nodes.get_mut(name).filter(|_| !self.api_is_out) else {
                continue;
            };
            // No join begins for a node that is kept drained.
            let is_kept =
                self.store.operations.iter().any(|it| it.work.keeps_drained() == Some(name));
            node.is_registered |= machine.is_ready() && (!is_kept || machine.has_worked);
            node.is_cordoned = node.state.cordon;
            let is_evicting = node.state.is_draining() && machine.is_ready();
            if machine.is_out_of_service || (is_evicting && (!self.is_stormy || self.rng.bool())) {
                machine.has_pods = false;
            } else if machine.is_ready() && node.is_registered && !node.is_cordoned {
                (machine.has_pods, machine.has_worked) = (true, true);
            }
            if !machine.has_pods && (!self.is_stormy || self.rng.u8(..4) == 0) {
                machine.attached = 0;
            }
        }
    }

    /// `None` while it takes its time.
    pub fn perform(
        &mut self,
        name: &str,
        effect: &MachineEffect,
    ) -> Option<Result<Answer, String>> {
        let luck = if self.is_stormy { self.rng.u8(..16) } else { u8::MAX };
        match luck {
            0..4 => return None,
            4 => return Some(Err("it has failed, and done nothing".into())),
            5 if *effect == MachineEffect::Create => {
                return Some(Ok(Answer::Refused("sold out".into())));
            }
            _ => {}
        }
        self.trace((name, effect));
        let is_repair = self
            .store
            .operations
            .iter()
            .any(|it| it.work.kind() == "repair" && it.work.node() == Some(name));
        match (effect, self.cloud.get_mut(name)) {
            (MachineEffect::Create, None) => {
                assert!(self.made.insert(name.into()), "double: {name} is made a second time");
                let image = self.store.made[name].recipe.options.as_u64();
                self.cloud.insert(
                    name.into(),
                    Machine { image, booted: Some(self.now), ..Machine::default() },
                );
                if luck == 6 {
                    self.record("made although the call failed");
                }
            }
            (MachineEffect::Delete { .. }, Some(machine)) => {
                // The executor looks once more.
                if machine.has_volume || self.api_is_out {
                    return Some(Err("it may have a volume".into()));
                }
                self.delete(name);
            }
            (MachineEffect::DeleteNode, machine) => {
                assert!(
                    machine.is_none_or(|it| it.booted.is_none()),
                    "fenced: the Node of {name} goes while it is on"
                );
                self.store.nodes.entry(name.into()).and_modify(|it| it.is_registered = false);
            }
            (MachineEffect::SetOutOfService(true), Some(machine)) => {
                assert!(machine.booted.is_none(), "fenced: {name} is out of service, and on");
                machine.is_out_of_service = true;
                self.record("out of service");
            }
            (MachineEffect::SetOutOfService(false), Some(machine)) => {
                machine.is_out_of_service = false
            }
            (MachineEffect::Power { .. }, _) if !self.has_power => return Some(Ok(Answer::NotDue)),
            (MachineEffect::Power { .. }, Some(Machine { image: None, .. })) => {
                return Some(Ok(Answer::NotDue));
            }
            (MachineEffect::Power { on: false }, Some(machine)) => {
                assert!(
                    machine.was_ill || !is_repair,
                    "repair: {name} is switched off for nothing"
                );
                (machine.booted, machine.is_up) = (None, false);
            }
            (MachineEffect::Power { on: true }, Some(machine)) if machine.booted.is_none() => {
                machine.boot(Fault::Frozen, self.now);
                self.record("power cycled");
            }
            (MachineEffect::Restart, Some(machine)) => {
                _ = machine.fault.take_if(|it| *it == Fault::Kubelet)
            }
            (MachineEffect::Reboot { boot }, Some(machine))
                if machine.has_agent() && *boot == machine.boots.to_string() =>
            {
                assert!(machine.was_ill, "repair: {name} is rebooted for nothing");
                machine.boot(Fault::Kernel, self.now);
            }
            _ => {}
        }
        Some(if luck == 6 { Err("it has failed, and done it".into()) } else { Ok(Answer::Done) })
    }

    fn delete(&mut self, name: &str) {
        let machine = self.cloud.remove(name).unwrap();
        let Life::Leaving(cause) = self.store.made[name].life else {
            panic!("destroyed: {name} was to stay")
        };
        assert!(machine.image.is_some(), "destroyed: Drover did not make {name}");
        assert!(
            machine.attached == 0 || !self.has_power,
            "destroyed: {name} takes a network volume along"
        );
        // Nothing can save a dead machine that wakes while its driver is deleting it.
        let order = self.store.operations.iter().find(|it| it.work.machine() == Some(name));
        let was_awake = machine.is_ready() && machine.last_not_ready < order.unwrap().since;
        assert!(!(was_awake && machine.has_pods), "destroyed: {name} was not drained");
        let has_reason = match cause {
            Cause::Asked => self.condemned.contains(name),
            Cause::Replaced => self.store.has_changed_image,
            Cause::NeverWorked => {
                self.is_stormy
                    || machine.was_ill
                    || !machine.has_worked
                    || self.counts.contains_key("calm")
            }
            Cause::Broken | Cause::Lost => machine.was_ill,
        };
        assert!(has_reason, "destroyed: {name} goes as {cause:?}, which it is not: {machine:?}");
        self.record(&format!("destroyed as {cause:?}"));
    }
}
