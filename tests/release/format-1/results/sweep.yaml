arms:
  'OFF':
    library: /lab/off/librccl.so.1
  'ON':
    library: /lab/on/librccl.so.1
    env:
      SECONDS_SAID: '1.500'
      FAULT: clique
      FAULT_ONCE: /lab/once
workload:
  command:
  - python
  - scripted.py
  steps: 5
cells:
- name: two
  nodes: 2
  note: hangs once
pairs: 2
retries: 0
name: format-1
label: Scripted step times, under a stand-in for RCCL
env:
  LAB: /lab
  PAUSE: '0.2'
watchdog:
  clique: 2s
