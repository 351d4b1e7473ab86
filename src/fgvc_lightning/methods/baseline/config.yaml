# The baseline trains with SFI-Net's recipe unless --recipe names another.
extends: sfinet
method: fgvc_lightning.methods.baseline.module.Baseline
