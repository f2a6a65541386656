"""Status and reports. These read run folders alone, and never import torch."""
