arch: {0: wormhole_b0}
chips: {0: [0, 0, 0, 0]}
ethernet_connections: []
chips_with_mmio: [{0: 0}]
harvesting: {0: {noc_translation: true, harvest_mask: 1}}
boards: [[{board_id: 0x0100018000000001}, {board_type: n150}, {chips: [0]}]]
