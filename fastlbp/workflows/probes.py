from fastlbp.gallery.probes import Probes as Probes
