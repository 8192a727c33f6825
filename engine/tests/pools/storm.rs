//! The faults and commands of one seed, and the calm after them.

use drover_engine::estate::Life;
use drover_engine::machines::supply::{Changes, Supply};

use crate::Sim;
use crate::cloud::{BAD_IMAGE, Fault};

impl Sim {
    /// As `drover pool scale` does it.
    pub fn scale(&mut self, target: usize) {
        self.trace(("scale", target));
        self.observe();
        let changes = self.with_pool(|world, _, pool| {
            let mut changes = Changes::default();
            pool.surplus(world, target).iter().for_each(|(name, it)| changes.dismiss(name, it));
            changes
                .supplies
                .push(("web".into(), Supply { target, setback: None, ..pool.supply.clone() }));
            changes
        });
        self.condemned.extend(changes.machines.iter().map(|it| it.0.clone()));
        self.store_changes(changes);
    }

    pub fn storm(&mut self) {
        self.settle();
        self.scale(4);
        self.is_stormy = true;
        for _ in 0..600 {
            self.befall();
            self.tick();
        }
    }

    fn befall(&mut self) {
        let victim =
            self.rng.choice(self.cloud.keys().cloned().collect::<Vec<_>>()).unwrap_or_default();
        let is_serving = self.store.made.get(&victim).is_some_and(|it| it.life == Life::Serving);
        let takes_pods = !self.api_is_out
            && self.store.nodes.get(&victim).is_some_and(|it| it.is_registered && !it.is_cordoned);
        match (self.rng.u16(..600), self.cloud.get_mut(&victim)) {
            (0..5, _) if self.coordinator.is_some() => {
                let target = self.rng.usize(..6);
                self.scale(target);
            }
            (5..7, _) => self.store.set_image(self.rng.choice([0, 1, 2, BAD_IMAGE]).unwrap()),
            (7..9, _) => self.api_is_out = true,
            (9, _) => self.is_cut_off = true,
            (10..40, _) => self.api_is_out = false,
            (40..50, _) => self.is_cut_off = false,
            (50..54, Some(machine)) => {
                let faults = [Fault::Kubelet, Fault::Kernel, Fault::Frozen, Fault::Hardware];
                (machine.fault, machine.was_ill) =
                    (machine.fault.max(self.rng.choice(faults)), true);
                self.trace((&victim, self.cloud[&victim].fault));
            }
            // A cloud takes it back, and its controller deletes the Node.
            (54, Some(machine)) if is_serving && !machine.has_volume => {
                (machine.fault, machine.was_ill, machine.attached) =
                    (Some(Fault::Hardware), true, 0);
                self.store.nodes.entry(victim).and_modify(|it| it.is_registered = false);
            }
            (55..60, Some(machine)) if machine.is_ready() && takes_pods => {
                machine.has_volume = true
            }
            (60..80, Some(machine)) if machine.is_ready() && takes_pods => machine.attached = 1,
            (80..100, Some(machine)) => machine.has_volume = false,
            _ => {}
        }
    }

    /// The operator mends what Drover may not, and asks for a size and an image that can be had.
    pub fn calm(&mut self) {
        self.record("calm");
        (self.is_stormy, self.api_is_out, self.is_cut_off) = (false, false, false);
        for machine in self.cloud.values_mut() {
            (machine.fault, machine.has_volume) = (None, false);
        }
        self.store.set_image(3);
        self.tick();
        self.store.nodes.values_mut().for_each(|it| it.treated = None);
        self.scale(4);
        self.settle();
        // One that was to go may have stayed, for a volume that it got meanwhile.
        self.scale(4);
        self.settle();
        assert_eq!(self.cloud.len(), 4, "ends: the pool is not at its size");
    }
}
