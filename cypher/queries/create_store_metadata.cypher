MERGE (store:Store {id: 'trailrank'})
ON CREATE SET store.format = $format, store.session_gap = $session_gap, store.writes = 0,
              store.watermark = 0, store.erasure_keys = '', store.last_erasure = 0, store.last_scrub = 0
