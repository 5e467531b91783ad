arch: {0: wormhole_b0, 1: wormhole_b0}
chips: {0: [0, 0, 0, 0], 1: [1, 0, 0, 0]}
ethernet_connections: [[{chip: 0, chan: 8}, {chip: 1, chan: 0}], [{chip: 0, chan: 9}, {chip: 1, chan: 1}]]
chips_with_mmio: [{0: 0}]
# A real chip lacks two rows. On the mock alone, ttnn checks a matmul's cores as if dispatch took one more, even where
# it runs on Ethernet cores. With one row missing, both ways give the card's 8x8.
harvesting: {0: {noc_translation: true, harvest_mask: 1}, 1: {noc_translation: true, harvest_mask: 1}}
boards: [[{board_id: 0x0100014000000001}, {board_type: n300}, {chips: [0, 1]}]]
