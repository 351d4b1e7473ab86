"""One adapter over timm, so that no method knows a backbone's family."""
