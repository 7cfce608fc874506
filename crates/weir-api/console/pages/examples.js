// Queries to start from.

/** @type {Record<string, string>} */
export const EXAMPLES = {
  "Daily users": `SELECT day::date, coalesce(users, 0) AS users
FROM generate_series(current_date - 29, current_date, INTERVAL '1 day') AS day
LEFT JOIN (
  SELECT date_trunc('day', timestamp) AS day, count(DISTINCT person_id) AS users
  FROM events
  WHERE timestamp >= current_date - 29
  GROUP BY 1
) AS active USING (day)
ORDER BY 1`,

  Funnel: `-- Put in the names of your own events. A person has 7 days from the first step.
WITH reached AS (
  SELECT window_funnel(7 * 86400, timestamp,
    event = '$pageview', event = 'added to cart', event = 'order placed') AS steps
  FROM events
  GROUP BY person_id
)
SELECT step, count(steps) AS persons
FROM (VALUES (1, '1. $pageview'), (2, '2. added to cart'), (3, '3. order placed')) AS funnel(number, step)
LEFT JOIN reached ON steps >= number
GROUP BY 1
ORDER BY 1`,

  Retention: `-- Of those who first came over a week ago, the share that was there on each later day.
WITH days AS (SELECT DISTINCT person_id, timestamp::date AS day FROM events),
firsts AS (
  SELECT person_id, min(day) AS first_day FROM days
  GROUP BY 1
  HAVING min(day) < current_date - 7
),
returns AS (
  SELECT day - first_day AS days_later, count(*) AS persons
  FROM days JOIN firsts USING (person_id)
  GROUP BY 1
)
SELECT days_later, round(100.0 * coalesce(persons, 0) / max(persons) OVER (), 1) AS percent
FROM generate_series(0, 7) AS days_later LEFT JOIN returns USING (days_later)
ORDER BY 1`,
};
