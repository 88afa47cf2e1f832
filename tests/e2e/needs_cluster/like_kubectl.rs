//! Deploys the same commits with belay and with kubectl, and compares the objects.
