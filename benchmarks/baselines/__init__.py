"""False alerts and speed of detection, on simulated traffic."""
