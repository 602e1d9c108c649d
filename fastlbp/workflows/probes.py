from fastlbp.store.probes import Probes as Probes
