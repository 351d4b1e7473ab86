# The method's published recipe, unchanged: the whole training set, the last epoch.
data: {val_fraction: 0.0}
