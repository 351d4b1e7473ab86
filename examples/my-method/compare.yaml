# fgvc sweep compare.yaml [--data.root DIR]
title: My methods against the built-in ones
base: sfinet
axes:
  method:
    choices:
      Baseline: {model: Baseline}
      SFI-Net: {model: SFINet}
      HERBS: {model: HERBS}
      Peak: {model: mymethod.Peak}
      Jigsaw HERBS: {model: mymethod.JigsawHERBS}
    against:
      Jigsaw HERBS: HERBS
default: {method: Baseline}
