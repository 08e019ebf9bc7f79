"""What the operator's verbs do: doctor, explain, audit, label, enforce."""
